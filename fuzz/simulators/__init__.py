"""Stand-ins for a GPU that check what its kernels do: Oclgrind for OpenCL, and for CUDA a driver of our own."""

from __future__ import annotations

import ctypes
import ctypes.util
import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
# What Oclgrind starts each of its reports with. It prints them and carries on.
FINDING = re.compile(r"^.*(data race|Invalid (read|write|memory)|OCLGRIND|Oclgrind - |divergence|Unaligned).*", re.M)
_HERE = Path(__file__).parent


def _from_nvidia(package: str, file: str) -> Path | None:
    found = importlib.util.find_spec("nvidia") and importlib.util.find_spec(f"nvidia.{package}")
    return Path(found.submodule_search_locations[0], file) if found and found.submodule_search_locations else None


def ptxas() -> Path | None:
    return _from_nvidia("cuda_nvcc", "bin/ptxas")


def missing(feature: str) -> str | None:
    if feature == "opencl":
        present = OCLGRIND.exists() and ctypes.util.find_library("OpenCL")
        return None if present else "Oclgrind: apt-get install oclgrind ocl-icd-libopencl1"
    return None if ptxas() and _from_nvidia("cuda_runtime", "include") else "ptxas and cuda.h: pip install -e '.[dev]'"


def environment(feature: str, folder: Path) -> dict[str, str]:
    """The variables under which a new process finds the stand-in. `folder` must last as long."""
    if feature == "opencl":
        # Unoptimised, every access is seen, and there are no intrinsics that Oclgrind lacks.
        checks = {"OCLGRIND_DATA_RACES": "1", "OCLGRIND_CHECK_API": "1", "OCLGRIND_BUILD_OPTIONS": "-cl-opt-disable"}
        return {"OCL_ICD_VENDORS": str(OCLGRIND), "OCLGRIND_LOCAL_MEM_SIZE": "65536", **checks}
    command = [sys.executable, "-I", str(_HERE / "ptx_to_c.py"), str(ptxas())]
    define = f"-DTRANSLATOR={', '.join(json.dumps(word, ensure_ascii=False) for word in command)}"
    flags = ["-O2", "-Wall", "-Werror", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", define]
    flags += ["-I", str(_from_nvidia("cuda_runtime", "include")), "-o", str(folder / "libcuda.so.1")]
    subprocess.run(["gcc", *flags, str(_HERE / "cuda_driver.c"), "-ldl"], check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


def enter(variables: dict[str, str]) -> None:
    """For a process that has started already, and has not yet opened a device."""
    os.environ.update(variables)
    if folder := variables.get("LD_LIBRARY_PATH"):
        ctypes.CDLL(os.path.join(folder, "libcuda.so.1"))
