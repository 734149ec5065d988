from tests.build.conftest import new_workspace, qemu, workspace  # noqa: F401
