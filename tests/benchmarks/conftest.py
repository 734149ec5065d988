from unittest import mock

import pytest

from farm.hl.drivers.generators import registry


@pytest.fixture(autouse=True)
def no_generators_yet():
    """Several tests load the same file, and a generator's name may be taken only once."""
    with mock.patch.dict(registry, clear=True):
        yield
