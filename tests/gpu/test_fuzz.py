"""A seeded slice of the long runs, and proof that the stand-ins see what they are there to see."""

from functools import partial

import pytest

from benchmarks import gpu_cases
from farm.compiler.lower.gpu import kernels, memory
from farm.plugins.contracts import RunError
from farm.plugins.target_names import parse_target
from fuzz import simulators
from fuzz.campaign import Campaign
from fuzz.generate import autoscheduled, on_gpu
from tests.fuzz.test_slice import require_clean


@pytest.mark.parametrize(
    ("device", "feature"), [("pocl", "opencl"), ("oclgrind", "opencl"), ("simulated_cuda", "cuda")]
)
def test_gpu_schedules(device, feature, request):
    campaign = Campaign(1, f"host-{feature}", 0, make_case=on_gpu, simulator=request.getfixturevalue(device))
    require_clean(campaign.run(range(8)))


def test_the_autoscheduler_and_the_tuners_mutations(simulated_cuda):
    cases = partial(autoscheduled, target="host-cuda")
    require_clean(Campaign(1, "host-cuda", 0, make_case=cases, simulator=simulated_cuda).run(range(6)))


@pytest.mark.parametrize("fault", ["no barrier", "too little memory"])
@pytest.mark.parametrize(("device", "feature"), [("oclgrind", "opencl"), ("simulated_cuda", "cuda")])
def test_a_planted_fault_is_found(device, feature, fault, request, use, monkeypatch, tmp_path):
    use(request.getfixturevalue(device) | {"OCLGRIND_LOG": str(log := tmp_path / "log"), "OCLGRIND_MAX_ERRORS": "1"})
    if fault == "no barrier":
        monkeypatch.setattr(kernels, "with_barriers", lambda body, shared: body)
    else:
        monkeypatch.setattr(memory, "_product", lambda copies, size: memory.arith.sub(size, 16))
    case = gpu_cases.case_named("blur cached")
    library, arguments = case.build(parse_target(f"host-{feature}")), case.arguments(0.002)
    try:
        is_wrong = (gpu_cases.run(library, arguments)[0] != gpu_cases.reference(library.algorithm, arguments)[0]).any()
    except RunError:
        is_wrong = True
    assert simulators.FINDING.search(log.read_text()) if feature == "opencl" else is_wrong
