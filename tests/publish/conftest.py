import contextlib
import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from farm.plugins.credentials import is_credential
from tests.publish import servers
from tests.publish.servers import PASSWORD, USER

EXAMPLES = Path(__file__).parents[2] / "examples"
TARGETS = [
    *("x86-64-linux-avx2", "x86-64-linux", "arm-64-linux", "x86_64-linux-musl", "wasm-32-wasmrt-wasm_simd128"),
    *("arm-64-android", "armv7a-linux-androideabi24", "hexagon-32-qurt-hvx"),
    *("arm-64-osx", "x86-64-osx", "arm-64-ios", "arm-64-ios-simulator"),
]


class Project:
    """Two of the example generators, and a user with a home of their own."""

    def __init__(self, folder, credentials=(), **keys):
        self.folder, self.home = folder, folder / "home"
        self.home.mkdir()
        for name in ("luma.py", "vignette.py"):
            shutil.copy(EXAMPLES / name, folder)
        (folder / "LICENSE").write_text("Free for tests.\n")
        self.keys = {"targets": TARGETS, "generators": [{"source": "luma.py"}, {"source": "vignette.py"}]}
        self.keys["package"] = {"name": "imaging", "version": "1.10", "license": "MIT", "group": "com.example"}
        self.change(**keys)
        self.environment = {name: value for name, value in os.environ.items() if not is_credential(name)}
        self.environment |= {"HOME": str(self.home), "NO_PROXY": "127.0.0.1", **dict(credentials)}

    def change(self, **keys):
        self.keys |= keys
        (self.folder / "pipeline.yaml").write_text(json.dumps(self.keys, indent=1))

    def farm(self, *arguments, status=0, **environment):
        command = [sys.executable, "-P", "-m", "farm", *arguments, "--json"]
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment | environment, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        self.stderr = done.stderr
        assert "Traceback" not in done.stderr and PASSWORD not in done.stdout + done.stderr
        return json.loads(done.stdout)

    def packages(self, pattern):
        return sorted((self.folder / "farm-out/packages").glob(pattern))


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def kernels(tmp_path_factory):
    """The wheel of kernels.py, unpacked and imported."""
    entries = [
        {"generator": "blend", "matrix": {"type": ["float32", "float64"]}, "gradient": True},
        {"generator": "blend", "name": "mix", "matrix": {"type": ["uint8", "float32"], "power": [1, 2]}},
        *({"generator": name, "gradient": True} for name in ("halve", "several")),
        *({"generator": name} for name in ("mark", "negate")),
    ]
    generators = [{"source": str(Path(__file__).with_name("kernels.py")), **entry} for entry in entries]
    package = {"name": "lab.kernels", "version": "1"}
    project = Project(tmp_path_factory.mktemp("lab"), targets=["x86-64-linux"], generators=generators, package=package)
    project.farm("package")
    zipfile.ZipFile(project.packages("pypi/*.whl")[0]).extractall(project.folder / "site")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(project.folder / "site")
        yield importlib.import_module("lab.kernels")


@pytest.fixture(scope="session")
def registries(need):
    """The URL of each, by type."""
    for program in ("verdaccio", "npm", "gitea", "docker-registry"):
        need(shutil.which(program), program)
    with contextlib.ExitStack() as running:
        urls = {}
        for kind in ("pypi", "npm", "maven", "oci"):
            folder = Path(running.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
            urls[kind] = running.enter_context(getattr(servers, kind)(folder))
        yield urls | {"maven": f"{urls['maven']}/api/packages/{USER}/maven", "oci": f"{urls['oci']}/team"}


@pytest.fixture(scope="session")
def credentials(registries):
    users = dict.fromkeys(("TWINE_USERNAME", "MAVEN_USERNAME", "ORAS_USER"), USER)
    passwords = dict.fromkeys(("TWINE_PASSWORD", "MAVEN_PASSWORD", "ORAS_PASS"), PASSWORD)
    return {**users, **passwords, "NPM_TOKEN": servers.npm_token(registries["npm"])}


@pytest.fixture(scope="session")
def published(tmp_path_factory, registries, credentials):
    listed = [{"type": kind, "url": url} for kind, url in registries.items()]
    project = Project(tmp_path_factory.mktemp("published"), credentials, publish=listed)
    project.planned = project.farm("publish", "--dry-run")["uploads"]
    project.sent = project.farm("publish")["uploads"]
    return project


@pytest.fixture
def small(tmp_path, registries, credentials, request):
    """A package of its own name, with a target for each registry."""
    targets = ["x86-64-linux", "wasm-32-wasmrt-wasm_simd128", "arm-64-android"]
    listed = [{"type": kind, "url": url} for kind, url in registries.items()]
    package = {"name": f"small{os.urandom(4).hex()}", "version": "2.0.0"}
    return Project(
        tmp_path, credentials, targets=targets, generators=[{"source": "luma.py"}], package=package, publish=listed
    )
