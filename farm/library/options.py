"""The compiler's options for a target."""

from __future__ import annotations

import os

from farm.compiler.options import Options
from farm.plugins.discovery import gpu_features
from farm.plugins.feature_table import dsp_features
from farm.plugins.features import MANGLING, cxx_abi_of
from farm.plugins.target_names import format_target
from farm.plugins.target_spec import TargetSpec


def options_for(target: TargetSpec, name: str) -> Options:
    """The options that a target's features and the environment ask for. `name` may have namespaces."""
    has, (*namespaces, name) = target.features, name.split("::")
    return Options(
        name=name,
        cxx_abi=cxx_abi_of(target) if MANGLING in has else None,
        namespaces=tuple(namespaces),
        target_name=format_target(target),
        user_context="user_context" in has,
        asserts="no_asserts" not in has,
        bounds_query="no_bounds_query" not in has,
        strict_float="strict_float" in has,
        large_buffers="large_buffers" in has,
        permits_failed_unroll=os.environ.get("HL_PERMIT_FAILED_UNROLL") == "1",
        trace_pipeline="trace_pipeline" in has,
        profile="timer" if "profile_by_timer" in has else "thread" if "profile" in has else "",
        gpu=next(iter(gpu_features(target)), ""),
        has_dsp=bool(dsp_features(target)),
    )
