from tests.lab_fixtures import lab, lab_server

__all__ = ["lab", "lab_server"]
