"""The notebooks that `orceval lab` opens."""
