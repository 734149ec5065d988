import signal
import time
from pathlib import Path

from benchmarks.devices.ssh_server import free_port
from farm.plugins.runners.devices.client import LINGER_S
from farm.plugins.runners.hosted import PROGRAM
from tests.build.ray_nodes import Nodes
from tests.devices.conftest import until

FOLDERS = f"farm-{'[0-9a-f]' * 24}"


def test_a_node_offers_its_devices_and_the_drivers_own_come_first(workspace, new_board, user, shared_cache):
    offered, own, absent = new_board("offered"), new_board("own", "Own Board"), f"ssh://127.0.0.1:{free_port()}"
    workspace.generator("one", then="self.dst.set_estimates([(0, 512), (0, 64)]).vectorize(x, 16)")
    workspace.manifest("one", targets=["x86-64-linux"])
    before = set(Path("/tmp").glob(FOLDERS))
    with Nodes(shared_cache) as nodes:
        nodes.add()
        holder = nodes.add(environment={"FARM_DEVICES": f"{offered.url} {absent}", **user.environment})
        tuning = workspace.start("--cluster", nodes.address, "--budget", "5", verb="tune", **nodes.admitted)
        until(lambda: offered.processes(PROGRAM), seconds=120)
        tuning.send_signal(signal.SIGSTOP)  # as when a candidate is slow to compile
        time.sleep(LINGER_S + 3)
        tuning.send_signal(signal.SIGCONT)
        job = workspace.finish(tuning)["one"]
        assert (offered.folder / "log").read_text().count("Accepted publickey") == 1
        assert (job["check"]["runner"], job["node"][-8:]) == ("ssh", holder[-8:])
        assert job["tune"]["measured_on"] == [f"{offered.url} on {job['node']}"] and not job["tune"]["failures"]
        (warning,) = workspace.report["warnings"]
        assert warning.startswith(f"on {job['node']}, the device {absent} cannot be reached")

        more = "--device", own.url, "--budget", "1"
        job = workspace.build("--cluster", nodes.address, *more, verb="tune", **nodes.admitted)["one"]
        assert job["check"]["device"].startswith("Own Board") and job["tune"]["measured_on"] == [own.url]
        until(lambda: not offered.processes() and set(Path("/tmp").glob(FOLDERS)) <= before, seconds=60)
