"""The four blurs, the boundary conditions and the suite under `auto`, as shipped libraries, against the reference."""

from functools import cache

import pytest

from benchmarks import gpu_cases
from farm.execute.arguments.samples import Samples
from farm.execute.arguments.small_sizes import Scale
from farm.execute.check import coverage
from farm.execute.check.run import check_library
from farm.plugins.runners.native import runner
from farm.plugins.target_names import parse_target
from farm.project import Tolerance

SCALE = 0.002


@cache
def prepared(name, target):
    case = gpu_cases.case_named(name)
    library, arguments = case.build(parse_target(target)), case.arguments(SCALE)
    return case, library, arguments, gpu_cases.reference(library.algorithm, arguments)


def check(name, target):
    case, library, arguments, expected = prepared(name, target)
    assert {artifact.kind for artifact in library.artifacts} & {"ptx", "opencl"}
    case.check(library, arguments, expected)


@pytest.mark.parametrize("name", gpu_cases.names())
def test_on_pocl(name, pocl, use):
    use(pocl)
    check(name, "host-opencl")


@pytest.mark.parametrize("name", gpu_cases.names())
def test_oclgrind_finds_nothing(name, oclgrind, use, tmp_path, monkeypatch):
    """Oclgrind is slow, so it gets a quick check, at sizes that ignore the tiles."""
    use(oclgrind | {"OCLGRIND_LOG": str(log := tmp_path / "log")})
    monkeypatch.setattr(coverage, "_SMALL_WORK", 100_000)
    monkeypatch.setattr(coverage, "SCALES", [Scale(0, extent, 3) for extent in (37, 21, 9, 3, 1)])
    monkeypatch.setattr(runner, "timeout_s", 900)
    if name.startswith("auto"):
        case = gpu_cases.case_named(name)
        if name == "auto local_laplacian":  # six levels make even the smallest call take minutes
            monkeypatch.setitem(case.freeze.args[0].generate.__globals__, "DEPTH", 3)
        library, arguments = case.build(parse_target("host-opencl")), case.arguments(SCALE)
        schedule = case.freeze(library.target).schedule
        pairs = zip(library.algorithm.inputs, arguments, strict=False)
        samples = Samples({each.name: value for each, value in pairs if not hasattr(value, "array")}, {})
        found = check_library(library, schedule, samples, Tolerance(), quick=True).check
        assert found.status == "passed", found.reason
    else:
        check(name, "host-opencl")
    assert log.read_text() == ""


@pytest.mark.parametrize("name", gpu_cases.names())
def test_ptxas_accepts_it_and_it_is_right_in_simulation(name, simulated_cuda, use):
    """The simulated driver loads nothing that ptxas refuses for sm_75 or sm_90."""
    use(simulated_cuda)
    check(name, "host-cuda")
