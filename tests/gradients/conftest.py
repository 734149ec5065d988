import pytest

from tests.build.conftest import Workspace


@pytest.fixture
def project(tmp_path, shared_cache):
    return Workspace(tmp_path, shared_cache)
