"""Evaluate AI workflows on Temporal, from a Jupyter notebook. Start with `oe.Workspace`."""

import lazy_loader

__version__ = "0.2.0"

# The names in __init__.pyi load on first use, so that `import orceval_nb` and `orceval --help` are instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
