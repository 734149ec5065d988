from contextlib import closing
from functools import cache

import numpy as np
import pytest

from farm import hl
from farm.compiler.reference import evaluate
from farm.hl.frozen.freeze import freeze
from farm.hl.generators.loading import instantiate
from farm.library.build import build_library, build_versions
from farm.library.options import options_for
from farm.plugins.contracts import BufferArgument
from farm.plugins.discovery import runner_for
from farm.plugins.target_names import parse_target
from tests.dsp import generators

TARGET = "arm-64-linux-hvx"


@pytest.fixture(autouse=True)
def has_emulators(need):
    need(not runner_for(spec := parse_target(TARGET)).missing(spec), "qemu-user")


@cache
def generated(generator, targets=TARGET, name="chain", **params):
    """Gives the library, its versions and their schedules."""
    specs = [parse_target(text) for text in targets.split(",")]
    frozen = [instantiate(getattr(generators, generator), spec, params) for spec in specs]
    versions = [(each.algorithm, each.schedule, spec) for each, spec in zip(frozen, specs, strict=True)]
    return *build_versions(versions, options_for(specs[-1], name)), [each.schedule for each in frozen]


def built(output, inputs, target=TARGET):
    frozen, spec = freeze([output], inputs, hl.Target(target), embed=True), parse_target(target)
    return build_library(frozen.algorithm, frozen.schedule, spec, options_for(spec, "pipeline"))


def arguments(*values):
    return [BufferArgument(each, (0,) * each.ndim) if isinstance(each, np.ndarray) else each for each in values]


def compared(library, *values):
    """Runs it, requires the reference's values, and gives the result."""
    with closing(runner_for(library.target).open_session(library)) as session:
        result = session.run(passed := arguments(*values))
    assert (result.code, result.message) == (0, "")
    named = zip(library.algorithm.inputs, passed, strict=False)
    given = {each.name: (a.array, a.mins) if isinstance(a, BufferArgument) else a for each, a in named}
    (right,) = evaluate(library.algorithm, given, [[(0, extent) for extent in values[-1].shape[::-1]]])
    for found in (result.outputs, *result.repeats):
        np.testing.assert_array_equal(found[0], right)
    return result
