"""The workbench. `Dashboard(ws)` is all of it, and each panel also works alone: `RunsPanel(ws)`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
