import pytest

from orceval_nb.cases import read_cases


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(saved):
    return lambda name, content, **options: read_cases(saved(name, content), **options)
