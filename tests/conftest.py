import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """Keeps tests out of the user's cache, and lets them compile each target's runtime only once."""
    folder = tmp_path_factory.mktemp("shared-cache")
    (folder / "toolchain").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FARM_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session")
def need():
    """Skips a test that lacks a tool, except in CI, where that is a failure."""

    def need(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

    return need
