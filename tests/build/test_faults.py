"""Things go wrong on a cluster of three nodes, in the middle of a build and in the middle of tuning."""

import contextlib
import hashlib
import os
import queue
import signal
import socket
import sqlite3
import threading
import time
import uuid
from pathlib import Path

import psutil
import pytest

from tests.build.ray_nodes import Nodes

JOBS = 6
GATED = {"GATE": f"farm-test-{uuid.uuid4()}", "PYTHONPATH": str(Path(__file__).with_name("gate"))}


@pytest.fixture(scope="module")
def nodes(shared_cache):
    with Nodes(shared_cache) as nodes:
        for _ in range(3):
            nodes.add(environment=GATED)
        yield nodes


class Gate:
    """Each task on a node calls here as it starts. The first to come while `stops()` is true has to wait."""

    def __init__(self):
        self.stops = lambda: False
        self._held = queue.Queue()
        self._listener = socket.create_server(f"\0{GATED['GATE']}", family=socket.AF_UNIX)
        self._server = threading.Thread(target=self._serve, daemon=True)
        self._server.start()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                pid = int(connection.recv(20) or 0)
                if pid and self.stops():
                    self.stops = lambda: False
                    self._held.put((psutil.Process(pid), connection))
                else:
                    connection.close()

    def held(self):
        process, self._connection = self._held.get(timeout=180)
        return process

    def release(self):
        self._connection.close()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._server.join(30)  # its accept() holds the address until it returns
        self._listener.close()


@pytest.fixture
def gate(workspace, tmp_path):
    gate = Gate()
    then = "self.dst.set_estimates([(0, 512), (0, 64)]).vectorize(x, 16)"
    workspace.generator("gated", then=then)
    workspace.manifest({"source": "gated.py", "matrix": {"add": list(range(JOBS))}})
    # On one disk with the output, so that filling it fills both.
    (cache := workspace.folder / "cache").mkdir()
    (cache / "toolchain").symlink_to(workspace.cache / "toolchain")
    workspace.environment["FARM_CACHE"] = str(cache)
    yield gate
    gate.close()


def still_running(*homes):
    """Jobs, sandboxes and drivers that have one of these variables' values."""
    found = []
    for process in psutil.process_iter(["cmdline", "environ", "status"]):
        words, variables = process.info["cmdline"] or (), process.info["environ"] or {}
        if {"farm.build.executors.warm", "farm"} & set(words) and set(homes) & set(variables.values()):
            found.append(process)
    return found


def assert_nothing_is_left(*homes):
    deadline = time.monotonic() + 60
    while (left := still_running(*homes)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert left == []


@pytest.fixture
def on_cluster(workspace, nodes):
    workspace.environment |= {**nodes.admitted, "RAY_ADDRESS": nodes.address}
    yield
    assert_nothing_is_left(nodes.admitted["RAY_TMPDIR"])


def delivered(workspace):
    files = (workspace.folder / "farm-out/host").glob("*")
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def finished(workspace):
    return len(list(workspace.folder.glob("farm-out/host/*.s")))


_right_bytes = {}


@pytest.fixture
def right(workspace, gate):
    """The files of a build that nothing disturbs."""
    if not _right_bytes:
        jobs = workspace.build("--no-cache", "-o", "calm", RAY_ADDRESS="")
        _right_bytes.update({a["path"][5:]: a["sha256"] for job in jobs.values() for a in job["artifacts"]})
    return _right_bytes


def kill(what, job, nodes):
    if what == "node":
        nodes.kill_node_of(job)
        nodes.add(environment=GATED)
    else:
        worker = job.parent().parent()
        assert worker.name().startswith("ray::")
        worker.kill()


@pytest.mark.usefixtures("on_cluster")
class TestInMidBuild:
    @pytest.fixture
    def halfway(self, workspace, gate, right):
        def start(**environment):
            gate.stops = lambda: finished(workspace) >= 1
            return workspace.start(**environment), gate.held()

        return start

    @pytest.mark.parametrize("what", ["worker", "node"])
    def test_a_lost_job_runs_again(self, workspace, nodes, right, halfway, what):
        driver, job = halfway()
        kill(what, job, nodes)
        jobs = workspace.finish(driver)
        assert max(job["attempts"] for job in jobs.values()) > 1
        assert delivered(workspace) == right

    def test_a_job_that_crashes_fails_alone_and_is_not_tried_again(self, workspace, halfway):
        driver, job = halfway()
        job.send_signal(signal.SIGABRT)
        (failed,) = [job for job in workspace.finish(driver, 1).values() if job["error"]]
        assert ("SIGABRT" in failed["error"], failed["attempts"]) == (True, 1)

    def test_after_the_driver_is_killed_only_the_rest_is_built(self, workspace, right, halfway):
        driver, _ = halfway()
        done = {path.stem for path in workspace.folder.glob("farm-out/host/*.s")}
        driver.kill()
        driver.communicate()
        jobs = workspace.build()
        assert {jobs[name]["status"] for name in done} == {"cached"}
        assert "built" in {job["status"] for job in jobs.values()}
        assert right.items() <= delivered(workspace).items()

    def test_a_job_that_hangs_fails_alone(self, workspace, right, halfway):
        workspace.manifest({"source": "gated.py", "matrix": {"add": list(range(JOBS))}, "timeout": 12})
        (failed,) = [job for job in workspace.finish(halfway()[0], 1).values() if job["error"]]
        assert ("limit of 12 s" in failed["error"], failed["attempts"]) == (True, 1)
        assert [job["name"] for job in workspace.build().values() if job["status"] == "built"] == [failed["name"]]
        assert delivered(workspace) == right

    def test_a_full_disk_leaves_whole_files_and_damage_is_rebuilt(self, workspace, gate, right, halfway, full_disk):
        driver, _ = halfway(**full_disk(workspace.folder))
        workspace.write("full", "")
        gate.release()
        workspace.finish(driver, 1)
        assert "No space left on device" in workspace.stderr
        assert 0 < len(delivered(workspace)) < len(right) and delivered(workspace).items() <= right.items()
        assert not list(workspace.folder.rglob("*.tmp"))
        assert {job["status"] for job in workspace.build().values()} == {"built", "cached"}
        assert delivered(workspace) == right

        for path in (*workspace.cache.glob("builds/entries/*"), *workspace.folder.glob("farm-out/host/*.a")):
            if b"!<arch>" in path.read_bytes() and b"gated_add_1" in path.read_bytes():
                path.write_bytes(path.read_bytes()[:-1] + b"?")
        rebuilt = {name: job["why"] for name, job in workspace.build().items() if job["status"] == "built"}
        assert rebuilt == {"gated_add_1": "its cached files are damaged or gone"}
        assert delivered(workspace) == right


def trials(workspace):
    with contextlib.suppress(sqlite3.Error):
        uri = f"{(workspace.cache / 'trials.sqlite').as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            return database.execute("SELECT count(*) FROM trials").fetchone()[0]
    return 0


@pytest.mark.usefixtures("on_cluster")
class TestInMidTune:
    def start(self, workspace, gate, budget, **environment):
        """Once the seeds have been tried, so that a candidate is what gets held."""
        gate.stops = lambda: trials(workspace) >= 2
        return workspace.start("-g", "gated_add_1", "--budget", str(budget), verb="tune", **environment), gate.held()

    def resumed(self, workspace, status=0):
        return workspace.build("-g", "gated_add_1", "--budget", "1", verb="tune", status=status).get("gated_add_1")

    def test_it_outlives_a_worker_a_node_and_a_hang_and_resumes_after_ctrl_c(self, workspace, nodes, gate):
        driver, job = self.start(workspace, gate, 900)
        for what in ("worker", "node", "hang"):
            before = trials(workspace)
            if what != "hang":
                kill(what, job, nodes)
            gate.stops = lambda before=before, job=job: trials(workspace) > before and not job.is_running()
            job = gate.held()
        done = trials(workspace)
        driver.send_signal(signal.SIGINT)
        workspace.finish(driver, 130)
        job = self.resumed(workspace)
        assert (job["schedule"], job["check"]["status"], job["tune"]["resumed"] >= done) == ("tuned", "passed", True)
        # Only the hang counts against its candidate.
        assert ["stopped at its limit" in each for each in job["tune"]["failures"]] == [True], job["tune"]["failures"]

    def test_a_killed_driver_loses_no_trial(self, workspace, gate):
        driver, _ = self.start(workspace, gate, 900)
        done = trials(workspace)
        driver.kill()
        driver.communicate()
        assert self.resumed(workspace)["tune"]["resumed"] >= done

    def test_a_full_disk_and_damaged_trials_are_named_and_spare_the_lock(self, workspace, gate, full_disk):
        self.resumed(workspace)
        lock = (workspace.folder / "farm.lock").read_bytes()
        driver, _ = self.start(workspace, gate, 900, **full_disk(workspace.folder))
        workspace.write("full", "")
        gate.release()
        workspace.finish(driver, 2)
        assert "disk is full" in workspace.stderr and trials(workspace) >= 2

        (workspace.cache / "trials.sqlite").write_bytes(os.urandom(5000))
        self.resumed(workspace, status=2)
        assert "trials.sqlite are damaged" in workspace.stderr
        assert (workspace.folder / "farm.lock").read_bytes() == lock


@pytest.mark.parametrize("generations_up", [0, 1])
def test_on_local_cores_a_killed_job_or_sandbox_is_replaced(workspace, gate, right, generations_up):
    gate.stops = lambda: True
    driver, job = workspace.start("-g", "gated_add_1", GATE_LOCALLY="1", **GATED), gate.held()
    [job, *job.parents()][generations_up].kill()
    assert workspace.finish(driver)["gated_add_1"]["attempts"] == 2
    assert delivered(workspace).items() <= right.items()
    assert_nothing_is_left(str(workspace.cache))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_private_cluster_ends_with_its_driver(workspace, gate, stop):
    gate.stops = lambda: True
    driver, _ = workspace.start("--cluster", "local", **GATED), gate.held()
    started = psutil.Process(driver.pid).children(recursive=True)
    assert "raylet" in [process.name() for process in started if process.is_running()]
    driver.send_signal(stop)
    driver.communicate()
    _, alive = psutil.wait_procs(started, timeout=90)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


def test_a_job_past_its_memory_limit_fails_alone(workspace):
    workspace.generator("greedy", then="bytearray(1 << 30)")
    workspace.generator("modest")
    workspace.manifest("greedy", "modest", memory="600MB")
    jobs = workspace.build(status=1)
    assert jobs["greedy"]["error"].startswith("greedy.py:13: the job reached its limit of 600 MB of memory")
    assert jobs["modest"]["check"]["status"] == "passed"
