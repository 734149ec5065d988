import pytest

from fuzz.worker import Worker


@pytest.fixture(scope="module")
def worker():
    with Worker() as running:
        yield running
