import json

import pytest
from typer.testing import CliRunner

import farm
from farm.cli.commands import app

TWO = """
import halide as hl

@hl.alias(lots={"add": 9})
@hl.generator(name="brighten")
class Brighten:
    add = hl.GeneratorParam(1)
    dst = hl.OutputBuffer(hl.Int(32), 1)

    def generate(self):
        x = hl.Var("x")
        self.dst[x] = x + self.add

@hl.generator()
class other(Brighten.__mro__[1]):
    pass
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory, shared_cache):
    folder = tmp_path_factory.mktemp("cache")
    (folder / "toolchain").symlink_to(shared_cache / "toolchain")
    return folder


@pytest.fixture
def run(tmp_path, cache, monkeypatch):
    """Runs a command in a folder whose manifest has these `generators`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FARM_CACHE", str(cache))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    (tmp_path / "two.py").write_text(TWO)
    (tmp_path / "none.py").write_text("")

    def run(*arguments, generators=("source: two.py, generator: Brighten, matrix: {add: [-1, 2]}",)):
        entries = "".join(f"- {{{entry}}}\n" for entry in generators)
        (tmp_path / "pipeline.yaml").write_text(f"targets: [host, x86_64-linux-gnu]\ngenerators:\n{entries}")
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return run


def test_version(run):
    assert run("--version").stdout == f"farm {farm.__version__}\n"


def test_the_table_and_the_filters(run, tmp_path):
    result = run("build", "-t", "host", "-o", "out [1]")
    assert result.exit_code == 0
    rows = [line.split()[:4] for line in result.stdout.splitlines()]
    assert ["brighten_add_minus1", "host", "built", "passed"] in rows
    assert "2 built in" in result.stdout and "out [1]/report.json" in result.stdout
    assert "[2/2] brighten_add_" in result.stderr
    assert (tmp_path / "out [1]/host/brighten_add_2.h").exists()

    result = run("build", str(tmp_path), "--json", "-g", "*_2", "-t", "HOST")
    report = json.loads(result.stdout)
    assert (report["version"], report["ok"]) == (1, True)
    assert [(job["name"], job["status"], job["schedule"]) for job in report["jobs"]] == [
        ("brighten_add_2", "cached", "auto")
    ]
    assert "1 cached in" in result.stderr


@pytest.mark.parametrize(
    ("generators", "said"),
    [
        (["source: two.py"], "pipeline.yaml:3: two.py holds several generators"),
        (["source: none.py"], "pipeline.yaml:3: none.py holds no generator"),
        (["source: two.py, generator: brightn"], "Did you mean `brighten`?"),
        (["source: two.py, generator: lots, params: {ad: 1}"], "Did you mean `add`?"),
        (["source: two.py, generator: lots, name: ../up"], "cannot name a C function"),
        (["source: two.py, generator: lots, name: malloc"], "already uses `malloc`"),
        (["source: two.py, generator: lots, matrix: {add: [1, 1]}"], "two of the matrix's builds"),
        (
            ["source: two.py, generator: lots", "source: two.py, generator: other, name: LOTS"],
            "pipeline.yaml:4: `LOTS` is already built for host by pipeline.yaml:3",
        ),
    ],
)
def test_a_manifest_that_does_not_fit_its_generators_is_refused(run, tmp_path, generators, said):
    result = run("build", generators=generators)
    assert (result.exit_code, result.stdout) == (2, "")
    assert said in result.stderr
    assert not (tmp_path / "farm-out").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["build", "absent.yaml"], "there is no manifest absent.yaml"),
        (["build", "-g", "brightn"], "Did you mean `brighten`?"),
        (["build", "-t", "hsot"], "Did you mean `host`?"),
        (["build", "-o", "two.py"], "Choose another with -o"),
        (["build", "--cluster", "nonsense"], "Give the HOST:PORT"),
        (["targets", "-t", "arm-64-linx"], "Did you mean arm-64-linux?"),
    ],
)
def test_bad_usage_still_gives_one_json_document(run, arguments, said):
    result = run(*arguments, "--json")
    assert result.exit_code == 2
    document = json.loads(result.stdout)
    assert not document["ok"] and said in document["error"] and said in result.stderr


def test_targets_says_what_to_install(run, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    found = {row["target"]: row for row in json.loads(run("targets", "--json").stdout)["targets"]}
    assert all(row["can_build"] for row in found.values())
    assert found["host"]["can_run"] and not found["host"]["emulated"]
    hexagon = found["hexagon-32-noos-hvx"]
    assert not hexagon["can_run"] and "install qemu-user" in hexagon["missing"]
    assert "install qemu-user" in run("targets").stdout

    listed = json.loads(run("targets", "pipeline.yaml", "--json").stdout)["targets"]
    assert [row["target"] for row in listed] == ["host", "x86_64-linux-gnu"]
    (riscv,) = json.loads(run("targets", "-t", "riscv-64-linux", "--json").stdout)["targets"]
    assert not riscv["can_build"] and "No back end" in riscv["missing"]
