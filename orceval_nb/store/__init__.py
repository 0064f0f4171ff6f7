"""The workspace folder, and the only code that knows its format."""

from orceval_nb.store.catalog import Catalog, Entry
from orceval_nb.store.folder import Store
from orceval_nb.store.manifest import Manifest, Totals
from orceval_nb.store.rows import Row
from orceval_nb.store.stored_run import StoredRun
from orceval_nb.store.writer import RunWriter

__all__ = ["Catalog", "Entry", "Manifest", "Row", "RunWriter", "Store", "StoredRun", "Totals"]
