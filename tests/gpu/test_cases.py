"""The four blurs, the boundary conditions and the suite under `auto`, as shipped libraries, against the reference."""

from functools import cache

import pytest

from benchmarks import gpu_cases
from farm.plugins.target_names import parse_target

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
def test_oclgrind_finds_nothing(name, oclgrind, use, tmp_path):
    use(oclgrind | {"OCLGRIND_LOG": str(log := tmp_path / "log")})
    check(name, "host-opencl")
    assert log.read_text() == ""


@pytest.mark.parametrize("name", gpu_cases.names())
def test_ptxas_accepts_it_and_it_is_right_in_simulation(name, simulated_cuda, use):
    use(simulated_cuda)
    check(name, "host-cuda")
