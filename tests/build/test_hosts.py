"""The head, the workers and the driver are separate hosts, set up by the recipe in the docs."""

import contextlib
import json
import re
import subprocess
import time

import numpy as np
import psutil
import pytest

from benchmarks.cluster.hosts import ROOT, Network

ADDRESS, JOBS = "head.example.com:6379", 16
_RECIPE = re.search(r"## Setting up.*?```sh\n(.*?)```", (ROOT / "docs/clusters.md").read_text(), re.DOTALL)[1]
EVERYWHERE, ON_HEAD, ON_WORKER, ON_DRIVER = (f"{step}\n" for step in _RECIPE.strip().split("\n\n"))


class Cluster:
    def __init__(self, network):
        self.network, self.head = network, network.host("head")
        self.head.run(EVERYWHERE + ON_HEAD)
        self.token = {"RAY_AUTH_TOKEN": self.head.run("cat .ray/auth_token").strip()}
        self.workers = []

    def add_worker(self):
        self.workers.append(host := self.network.host(f"worker{len(self.workers) + 1}"))
        host.run(EVERYWHERE + ON_WORKER, self.token)
        return host


class Driver:
    """A host on which nothing else was started."""

    def __init__(self, network, workspace, token):
        self.workspace, self.host = workspace, network.host("driver", [workspace.folder])
        self.host.environment |= {**token, "FARM_CACHE": str(workspace.folder / "cache")}

    def start(self, command=ON_DRIVER, **environment):
        script = f"cd {self.workspace.folder}\n{EVERYWHERE}{command}"
        return self.host.start(script, environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def finish(self, process, status=0):
        self.printed = process.communicate(timeout=300)[0]
        assert process.returncode == status and "Traceback" not in self.printed, self.printed
        if status < 2:
            self.report = json.loads((self.workspace.folder / "farm-out/report.json").read_text())
            return {job["name"]: job for job in self.report["jobs"]}

    def build(self, status=0, **environment):
        return self.finish(self.start(**environment), status)


@pytest.fixture(scope="module")
def network(need):
    try:
        made = Network()
    except OSError as error:
        need(False, f"`unshare`, `ip` and user namespaces ({error})")
    with contextlib.closing(made):
        yield made


@pytest.fixture(scope="module")
def cluster(network):
    cluster = Cluster(network)
    cluster.add_worker()
    return cluster


@pytest.fixture
def driver(cluster, workspace):
    workspace.generator("plain")
    workspace.manifest({"source": "plain.py", "matrix": {"add": list(range(JOBS))}})
    driver = Driver(cluster.network, workspace, cluster.token)
    yield driver
    driver.host.close()


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def hold_a_job(host):
    """Stops the process of a job that is running there, and gives it."""

    def held():
        for process in host.processes():
            with contextlib.suppress(psutil.Error, AttributeError):
                if all("farm.build.executors.warm" in each.cmdline() for each in (process, process.parent())):
                    process.suspend()
                    time.sleep(0.1)
                    if process.status() == psutil.STATUS_STOPPED:
                        return process

    return until(held)


def in_relay(workspace, code):
    """Gives the variables under which the process that holds Ray first runs that code."""
    workspace.write("hook/sitecustomize.py", f"import sys\nif 'relay' in str(sys.orig_argv[3:4]): exec({code!r})")
    return {"PYTHONPATH": "hook", "PYTHONDONTWRITEBYTECODE": "1"}


def delivered(workspace, output="farm-out"):
    return {path.name: path.read_bytes() for path in (workspace.folder / output / "host").iterdir()}


@pytest.mark.usefixtures("network")
def test_hosts_share_no_file_and_what_leaves_their_subnet_is_counted():
    with contextlib.closing(Network()) as network:
        one, other = network.host("worker1"), network.host("worker2")
        one.run(f"touch own; for folder in {ROOT} /var/tmp; do if test -w $folder; then exit 1; fi; done")
        other.run("test ! -e own; ip address add 198.51.100.2 dev lo")
        one.run("echo > /dev/udp/198.51.100.2/9")
        assert until(network.packets_for_elsewhere) == 1


def test_the_recipe_gives_a_local_builds_bytes_past_a_cut_link_and_a_killed_node(cluster, driver, workspace):
    workspace.build("-o", "local")
    cut, killed = cluster.add_worker(), cluster.add_worker()
    files_before, building = driver.host.run("ls /tmp /dev/shm"), driver.start()
    job = hold_a_job(cut)
    cut.unplug()
    job.resume()
    hold_a_job(killed)
    killed.close()
    jobs = driver.finish(building)
    cut.close()

    assert delivered(workspace) == delivered(workspace, "local") and len(jobs) == JOBS
    assert {job["check"]["status"] for job in jobs.values()} == {"passed"}
    again = [job for job in jobs.values() if job["attempts"] > 1]
    assert len(again) >= 2 and {job["node"].partition("/")[0] for job in again} == {"worker1"}
    activity = driver.report["activity"]
    assert sum(node["tasks"] for node in activity["nodes"]) == JOBS and len(activity["nodes"]) == 3

    assert [process.name() for process in driver.host.processes()] == ["sh", "cat"]
    assert driver.host.run("ls /tmp /dev/shm") == files_before
    assert cluster.network.packets_for_elsewhere() == 0


def test_what_keeps_a_driver_out_is_named_with_its_fix(cluster, driver, workspace):
    for command, change, said in [
        ("RAY_AUTH_TOKEN=f00d farm build", "", "did not accept our token"),
        ("env -u RAY_AUTH_TOKEN farm build", "", "or we have none. Put the cluster's in RAY_AUTH_TOKEN"),
        ("farm build", "import ray; ray.__version__ = '2.0.0'", "and 2.0.0 here. Run `pip install ray==2."),
        ("farm build", "import ray; sys.version_info = (3, 11, 99)", "and 3.11.99 here. Install the same on both"),
        ("RAY_ADDRESS=worker8.example.com:6379 farm build", "", "no Ray cluster answers at worker8.example.com:6379"),
        ("RAY_ADDRESS=ray://head.example.com:10001 farm build", "", "Give the HOST:PORT that its nodes join"),
        ("RAY_ADDRESS=auto farm build", "", "none is running on this machine"),
    ]:
        driver.finish(driver.start(command, RAY_ADDRESS=ADDRESS, **in_relay(workspace, change)), status=2)
        assert said in driver.printed and len(driver.printed.splitlines()) == 1


FILLS_THE_STORE = """
import os, numpy, ray
from farm.build.executors.cluster import joining
joining._STORE_BYTES = 100 << 20
def init_and_fill(*arguments, init=ray.init, **options):
    init(*arguments, **options)
    ray.held = ray.get(ray.put(numpy.ones(99 << 20, "u1")))
    if os.environ["DISK"] == "full":
        room = os.statvfs("/tmp")
        os.posix_fallocate(os.open("/tmp/filler", os.O_CREAT | os.O_RDWR), 0, room.f_bavail * room.f_bsize - (1 << 20))
ray.init = init_and_fill
"""


@pytest.mark.parametrize("disk", ["roomy", "full"])
def test_a_full_object_store_spills_or_says_that_it_cannot(driver, workspace, disk):
    np.save(workspace.folder / "large.npy", np.zeros((2000, 3000), np.uint8))
    workspace.manifest("plain", {"source": "plain.py", "name": "sampled", "inputs": {"src": "large.npy"}})
    jobs = driver.build(status=int(disk == "full"), DISK=disk, **in_relay(workspace, FILLS_THE_STORE))
    assert jobs["plain"]["check"]["status"] == "passed"
    if disk == "full":
        assert "object store is full" in jobs["sampled"]["error"]
    else:
        assert jobs["sampled"]["check"]["status"] == "passed"


def test_a_worker_without_farm_is_left_out_and_named(cluster, driver, workspace):
    cluster.workers.append(host := cluster.network.host("worker7"))
    host.run("mkdir -p old/farm; echo raise ImportError > old/farm/__init__.py")
    host.run(EVERYWHERE + ON_WORKER, cluster.token | {"PYTHONPATH": "/tmp/home/old"})
    with contextlib.closing(host):
        workspace.manifest({"source": "plain.py", "matrix": {"add": [1, 2, 3, 4]}})
        assert {job["node"].partition("/")[0] for job in driver.build().values()} == {"worker1"}
    (warning,) = driver.report["warnings"]
    assert "worker7" in warning and "farm is missing there, or is another version" in warning


def test_a_driver_that_is_cut_off_says_so_and_keeps_what_is_finished(cluster, driver, workspace):
    """It comes last, since Ray holds that driver's workers for another minute."""
    building = driver.start()
    until(lambda: list(workspace.folder.glob("farm-out/host/*.s")))
    driver.host.unplug()
    jobs = driver.finish(building, status=1)
    finished = {name for name, job in jobs.items() if job["status"] == "built"}
    assert 0 < len(finished) < JOBS and f"the Ray cluster `{ADDRESS}` was lost" in driver.printed
    assert [process.name() for process in driver.host.processes()] == ["sh", "cat"]
    alone = driver.finish(driver.start("farm build"))
    assert {name for name, job in alone.items() if job["status"] == "cached"} == finished
