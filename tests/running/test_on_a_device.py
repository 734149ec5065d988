import numpy as np

from tests.devices.conftest import board, new_board, user  # noqa: F401
from tests.running.conftest import farm_run


def test_a_run_takes_the_target_that_its_device_runs(workspace, board):  # noqa: F811
    workspace.generator("f")
    workspace.manifest("f", targets=["wasm-32-wasmrt", "x86-64-linux"])
    np.save(workspace.folder / "in.npy", values := np.arange(60, dtype=np.uint8).reshape(3, 20))
    job = farm_run(workspace, "--device", board.url, "src=in.npy", "dst=out.npy")
    assert (job["target"], job["runner"]) == ("x86-64-linux", "ssh")
    np.testing.assert_array_equal(np.load(workspace.folder / "out.npy"), values + 1)
