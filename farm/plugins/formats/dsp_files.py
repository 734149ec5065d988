"""What a package adds for a library with a DSP."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from farm.plugins.feature_table import dsp_features
from farm.plugins.packages import Built
from farm.plugins.target_spec import TargetSpec


def runtime_target(library: Built) -> TargetSpec:
    """Gives its target, with the DSP of any of its versions."""
    spec = library.spec
    named = replace(spec, features=frozenset(re.split(r"[-+]", library.target)))
    return replace(spec, features=spec.features | dsp_features(named))


def skeletons(libraries: Iterable[Built]) -> dict[str, bytes]:
    """Each library holds its own already. These copies, under the names that it asks for, are for signing."""
    found = (each.contents for library in libraries for each in library.artifacts.values() if each.kind == "dsp")
    return {f"dsp/{name[1].decode()}": each for each in found if (name := re.search(rb"\0(lib\w+_skel\.so)\0", each))}
