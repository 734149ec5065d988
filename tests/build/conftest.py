import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

GENERATOR = """\
import halide as hl
{top}

@hl.generator()
class {name}:
    add = hl.GeneratorParam(1)
    src = hl.InputBuffer(hl.UInt(8), 2)
    dst = hl.OutputBuffer(hl.UInt(8), 2)

    def generate(self):
        x, y = hl.vars("x y")
        self.dst[x, y] = self.src[x, y] + {value}
        {then}
"""


class Workspace:
    """A user's folder, in which the real command runs."""

    def __init__(self, folder, cache):
        self.folder = folder
        self.environment = {**os.environ, "FARM_CACHE": str(cache)}
        for name in ("RAY_ADDRESS", "FARM_SHARED_CACHE"):
            self.environment.pop(name, None)

    @property
    def cache(self):
        return Path(self.environment["FARM_CACHE"])

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))

    def generator(self, name, value="self.add", top="", then="self.dst.vectorize(x, 16)"):
        """`top` is line 2 of the file, `value` ends line 12, and `then` is line 13."""
        self.write(f"{name}.py", GENERATOR.format(name=name, value=value, top=top, then=then))

    def manifest(self, *entries, **keys):
        entries = [{"source": f"{entry}.py"} if isinstance(entry, str) else entry for entry in entries]
        self.write("pipeline.yaml", json.dumps({**keys, "generators": entries}, indent=1))

    def start(self, *arguments, verb="build", **environment):
        command = [sys.executable, "-P", "-m", "farm", verb, "--json", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        # A test run in a shell's background would pass on its deafness to Ctrl-C.
        pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen(command, cwd=self.folder, env={**self.environment, **environment}, text=True, **pipes)

    def build(self, *arguments, status=0, **environment):
        return self.finish(self.start(*arguments, **environment), status)

    def finish(self, process, status=0):
        """The report's jobs by name, or by (name, target) if there are several targets."""
        with process:
            printed, self.stderr = process.communicate()
        assert status in (None, process.returncode), self.stderr + printed[-2000:]
        assert "Traceback" not in self.stderr
        self.report = json.loads(printed)
        jobs = self.report["jobs"]
        several = len({job["target"] for job in jobs}) > 1
        return {(job["name"], job["target"]) if several else job["name"]: job for job in jobs}


@pytest.fixture(scope="session")
def new_workspace(tmp_path_factory, shared_cache):
    """Each has a cache with no jobs in it."""

    def new(name="project"):
        cache = tmp_path_factory.mktemp("cache")
        (cache / "toolchain").symlink_to(shared_cache / "toolchain")
        folder = tmp_path_factory.mktemp("work") / name
        folder.mkdir()
        return Workspace(folder, cache)

    return new


@pytest.fixture
def workspace(new_workspace):
    return new_workspace()


@pytest.fixture(scope="session")
def full_disk(tmp_path_factory, need):
    """Gives the variables under which every write below a folder fails, once the file `full` lies in it."""
    need(shutil.which("gcc"), "gcc")
    library = tmp_path_factory.mktemp("shim") / "full_disk.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("full_disk.c")], check=True)
    return lambda folder: {"LD_PRELOAD": str(library), "FULL_DISK": str(folder)}


@pytest.fixture(scope="session")
def qemu(need):
    need(shutil.which("qemu-aarch64"), "qemu-user")
