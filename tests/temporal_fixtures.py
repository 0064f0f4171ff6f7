"""A real Temporal server for the tests, started once per test process."""

import pytest

from orceval_nb.temporal.server import embedded


@pytest.fixture(scope="session")
def temporal_address(tmp_path_factory):
    """The host:port of a dev server, which a Workspace that is given it treats as a cluster."""
    server = embedded.EmbeddedServer(tmp_path_factory.mktemp("temporal"), needs_history=lambda: False)
    with pytest.MonkeyPatch.context() as patch:
        # Hundreds of runs in a few minutes would keep it at its usual limit, collecting garbage.
        patch.setitem(embedded._ENVIRONMENT, "GOMEMLIMIT", "1GiB")
        address = server.join().address
    yield address
    server.leave()
