import signal
from pathlib import Path

import pytest
from hypothesis import settings

import orceval_nb as oe

pytest_plugins = [
    "tests.interpreter",
    "tests.browser_fixtures",
    "tests.model_server",
    "tests.provider_server",
    "tests.temporal_fixtures",
]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

PUBLIC_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def public_data():
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return PUBLIC_DATA


@pytest.fixture
def ws(tmp_path, temporal_address):
    """A workspace on the server that the tests share."""
    with oe.Workspace(tmp_path / "my evals", temporal=temporal_address) as workspace:
        yield workspace


@pytest.fixture
def embedded_ws(tmp_path):
    """A workspace that starts its own server, if it needs one."""
    with oe.Workspace(tmp_path / "my evals") as workspace:
        yield workspace


def pytest_collection_modifyitems(items):
    # The longest files start first, so that no process is left to finish one alone. Those that mostly wait
    # come next, while CI has other checks to run meanwhile.
    longest = ("test_whole_loop.py", "test_notebooks.py", "test_faults.py")
    waiting = ("test_worker.py", "test_cloud.py", "test_workflows.py", "test_ledger.py", "test_assistant.py")
    items.sort(key=lambda item: (item.path.name not in longest, item.path.name not in waiting))


@pytest.fixture(scope="session", autouse=True)
def _interruptible():
    # A shell starts background jobs with interrupts ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
