import json

import pytest
from PIL import Image
from typer.testing import CliRunner

from farm.cli.commands import app


@pytest.fixture
def farm(workspace, monkeypatch):
    """Runs a command on the generator `add`, and gives its jobs. What it told the person is in `said`."""
    monkeypatch.chdir(workspace.folder)
    monkeypatch.setenv("FARM_CACHE", workspace.environment["FARM_CACHE"])
    workspace.generator("add")
    workspace.manifest("add")

    def farm(*arguments, status=0):
        result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        farm.said = result.stderr
        return json.loads(result.stdout)["jobs"]

    return farm


BENCH = ("bench", "--seconds", "0.01")


@pytest.mark.usefixtures("qemu")
def test_bench_times_what_is_real_and_counts_what_is_emulated(farm, workspace):
    workspace.manifest("add", targets=["host", "wasm-32-wasmrt", "arm-64-linux", "arm-64-ios"])
    jobs = farm(*BENCH, "--size", "200x30")
    assert [job["bench"]["status"] for job in jobs] == ["timed", "timed", "counted", "skipped"]
    assert ["run_s" in job["timings"] for job in jobs] == [True, True, False, False]
    assert jobs[0]["timings"]["run_s"] == jobs[0]["bench"]["min_s"] > 0
    assert jobs[2]["bench"]["sizes"] == {"src": [200, 30], "dst": [200, 30]}
    assert f"{jobs[2]['bench']['count']['executed']:,} instructions" in farm.said
    assert json.loads((workspace.folder / "farm-out/report.json").read_text())["jobs"] == jobs


def test_bench_compares_with_the_report_that_it_replaces(farm, workspace):
    farm(*BENCH, "--size", "64x64")
    path = workspace.folder / "farm-out/report.json"
    report = json.loads(path.read_text())
    report["jobs"][0]["bench"].update(min_s=10, median_s=10)
    path.write_text(json.dumps(report))
    assert farm(*BENCH, "--size", "64x64", "--compare", str(path))[0]["bench"]["change"]["verdict"] == "faster"
    assert "-100.0%, faster" in farm.said
    assert farm(*BENCH, "--size", "7x64", "--compare", str(path))[0]["bench"]["change"]["verdict"] == "none"
    assert "dst cannot be 7x64. The nearest size that it takes is 16x64." in farm.said


def test_bench_takes_its_size_from_a_sample_or_from_shapes(farm, workspace):
    Image.new("RGB", (70, 40)).save(workspace.folder / "photo.jpg")
    workspace.manifest(
        {"source": "add.py", "inputs": {"src": "photo.jpg"}},
        {"source": "add.py", "name": "shaped", "shapes": {"dst": [48, 20]}},
    )
    found = [(job["bench"]["sizes_from"], job["bench"]["sizes"]["dst"]) for job in farm(*BENCH)]
    assert found == [("samples", [70, 40]), ("shapes", [48, 20])]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (("--size", "12xx4"), 2, "is not a size"),
        (("--size", "0x4"), 2, "is not a size"),
        (("--seconds", "nan"), 2, "--seconds must be"),
        (("--compare", "absent.json"), 2, "cannot read absent.json"),
        (("--compare", "pipeline.yaml"), 2, "holds no benchmarks"),
        (("--size", "dts=4x4"), 1, "Did you mean `dst`?"),
        (("--size", "100000x100000"), 1, "refuses dst at 100000x100000"),
    ],
)
def test_bench_names_a_mistake(farm, options, status, message):
    farm(*BENCH, *options, status=status)
    assert message in farm.said


def test_profile_gives_each_funcs_share(farm, workspace):
    workspace.manifest("add", targets=["host", "wasm-32-wasmrt"])
    ours, wasm = (job["profile"] for job in farm("profile", "--seconds", "0.3", "--sampler", "timer"))
    assert ([func["name"] for func in ours["funcs"]], ours["sampler"]) == (["overhead", "dst"], "timer")
    assert ours["funcs"][1]["seconds"] == pytest.approx(ours["run_s"] * ours["funcs"][1]["share"])
    assert "add for host at 1920x1080 (picked)" in farm.said
    assert (wasm["status"], wasm["funcs"]) == ("skipped", [])


def test_explain_shows_each_view_for_any_target_and_writes_nothing(farm, workspace):
    workspace.manifest("add", targets=["arm-64-ios"])
    views = [word for view in ("nest", "schedule", "graph", "stmt", "llvm", "asm") for word in ("--show", view)]
    explanation = farm("explain", *views)[0]["explanation"]
    expected = ["vectorized x.", "self.dst.vectorize(x, 16)", "dst (uint8; output) <- src", "dst[", "<16 x i8>", ".16b"]
    assert [text in shown for text, shown in zip(expected, explanation["views"].values(), strict=True)] == [True] * 6
    assert (explanation["smallest"], explanation["warnings"][0]["kind"]) == ({"dst": [16, 1]}, "serial")
    assert "dst(" in farm("explain", "--after", "build_nest")[0]["explanation"]["views"]["stmt"]
    assert not (workspace.folder / "farm-out").exists()


def test_explain_keeps_warnings_out_of_its_output(farm, workspace):
    result = CliRunner().invoke(app, ["explain", "--show", "schedule"])
    assert result.stdout.strip() == 'x = hl.Var("x")\n\nself.dst.vectorize(x, 16)'
    assert "add.py:12: No loop is parallel" in result.stderr
    farm("build")
    assert (
        "the smallest dst that the schedule accepts is 16 x 1" in (workspace.folder / "farm-out/host/add.h").read_text()
    )


def test_explain_names_a_mistake(farm, workspace):
    farm("explain", "--show", "shedule", status=2)
    assert "Did you mean `schedule`?" in farm.said
    farm("explain", "--after", "nothing", status=2)
    assert "they are build_nest, keep_running_sums, flatten_storage" in farm.said
    workspace.generator("add", then="self.dst.vectorize(x)")
    assert "add.py:13" in farm("explain", status=1)[0]["error"]
