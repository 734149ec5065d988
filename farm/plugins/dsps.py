"""What a back end needs in order to have a DSP beside its processor: the back end of the DSP's own architecture."""

from __future__ import annotations

from typing import TYPE_CHECKING

from farm.compiler.machine import Dsp
from farm.plugins.discovery import backend_for, gpu_features
from farm.plugins.feature_table import dsp_features, dsp_target
from farm.plugins.features import refusal
from farm.plugins.target_spec import TargetSpec

if TYPE_CHECKING:
    from farm.plugins.contracts import DspBackend


def dsp_backend(target: TargetSpec) -> DspBackend | None:
    from farm.plugins.contracts import DspBackend

    if (own := dsp_target(target)) is None:
        return None
    if not isinstance(backend := backend_for(own), DspBackend):
        raise refusal(target, f"the {own.arch} back end takes no work from another processor.")
    return backend


def dsp_of(target: TargetSpec) -> Dsp | None:
    if (own := dsp_target(target)) is None or (backend := dsp_backend(target)) is None:
        return None
    name = min(dsp_features(target))
    if "hvx" not in target.features:
        raise refusal(target, f"{name} needs the feature hvx. Add -hvx to the target.")
    if target.os not in ("linux", "android"):
        raise refusal(target, f"{name} needs Linux or Android. Remove it from the target.")
    for other in (*gpu_features(target), *target.features & {"large_buffers"}):
        raise refusal(target, f"{other} is not supported with {name}. Remove one of them from the target.")
    return backend.dsp(own)
