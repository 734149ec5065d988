import ctypes
import ctypes.util
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from farm import hl
from fuzz import simulators

COUNTED = ("allocations", "frees", "uploads", "downloads", "launches", "modules")


@pytest.fixture(scope="session")
def pocl(need, tmp_path_factory):
    """The variables under which OpenCL is PoCL, whatever else is installed."""
    need((icd := Path("/etc/OpenCL/vendors/pocl.icd")).exists(), "pocl-opencl-icd")
    need(ctypes.util.find_library("OpenCL"), "ocl-icd-libopencl1")
    return {"OCL_ICD_VENDORS": str(icd), "POCL_CACHE_DIR": str(tmp_path_factory.mktemp("pocl"))}


@pytest.fixture(scope="session")
def oclgrind(need, tmp_path_factory):
    need(not (lack := simulators.missing("opencl")), lack)
    return simulators.environment("opencl", tmp_path_factory.mktemp("oclgrind"))


@pytest.fixture(scope="session")
def simulated_cuda(need, tmp_path_factory):
    need(not (lack := simulators.missing("cuda")), lack)
    return simulators.environment("cuda", tmp_path_factory.mktemp("cuda"))


@pytest.fixture
def use(monkeypatch):
    """Sets variables until the test ends."""
    return lambda variables: [monkeypatch.setenv(name, value) for name, value in variables.items()]


@pytest.fixture
def cuda(simulated_cuda):
    """The simulated driver, in this process. `since()` counts what it has done since it was last asked."""
    driver = ctypes.CDLL(os.path.join(simulated_cuda["LD_LIBRARY_PATH"], "libcuda.so.1"))
    counts = (ctypes.c_int64 * len(COUNTED)).in_dll(driver, "simulator_counts")
    seen = list(counts)

    def since(*names):
        changes = {name: now - before for name, now, before in zip(COUNTED, counts, seen, strict=True)}
        seen[:] = counts
        return tuple(changes[name] for name in names)

    return SimpleNamespace(target=hl.Target("host-cuda"), since=since, driver=driver)


@pytest.fixture(params=["opencl", "cuda"])
def gpu(request, use):
    """A target whose kernels the JIT can run."""
    if request.param == "cuda":
        return request.getfixturevalue("cuda").target
    use(request.getfixturevalue("pocl"))
    return hl.Target("host-opencl")
