"""The sample data, which ships as `orceval_nb.data`."""
