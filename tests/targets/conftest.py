from contextlib import closing
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from farm import hl
from farm.compiler.reference import evaluate
from farm.hl.generators.generator import registry
from farm.hl.generators.loading import instantiate
from farm.library.build import build_library
from farm.library.options import options_for
from farm.plugins.contracts import BufferArgument
from farm.plugins.discovery import runner_for
from farm.plugins.target_names import parse_target

PIPELINES = Path(__file__).parents[2] / "benchmarks" / "pipelines"


@pytest.fixture(scope="session")
def load():
    """The globals of a benchmark pipeline, run on farm without taking the name `halide` from other tests."""

    @cache
    def load(name):
        path = PIPELINES / f"{name}.py"
        namespace = {"__name__": f"pipeline_{name}", "__file__": str(path)}
        exec(path.read_text().replace("import halide as hl", "from farm import hl"), namespace)
        return namespace

    return load


@pytest.fixture(scope="session")
def build():
    def build(generator, target, name):
        spec = parse_target(target)
        frozen = instantiate(generator, spec, {})
        return build_library(frozen.algorithm, frozen.schedule, spec, options_for(spec, name))

    return build


@pytest.fixture(scope="session")
def check(need):
    """Runs a library and compares it with the reference."""

    def check(library, inputs, outputs):
        runner = runner_for(library.target)
        if (reason := runner.missing(library.target)) and runner.name == "native":
            pytest.skip(reason)
        need(not reason, reason)
        arguments = [BufferArgument(a, (0,) * a.ndim) if isinstance(a, np.ndarray) else a for a in inputs + outputs]
        with closing(runner.open_session(library)) as session:
            result = session.run(arguments)
        assert (result.code, result.message) == (0, "")
        values = {
            parameter.name: (a.array, a.mins) if isinstance(a, BufferArgument) else a
            for parameter, a in zip(library.algorithm.inputs, arguments, strict=False)
        }
        regions = [[(0, extent) for extent in output.shape[::-1]] for output in outputs]
        expected = evaluate(library.algorithm, values, regions)
        for buffer, found, wanted in zip(library.algorithm.output_buffers, result.outputs, expected, strict=True):
            if found.dtype.kind == "f":
                np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(wanted).max(), err_msg=buffer.name)
            else:
                np.testing.assert_array_equal(found, wanted, err_msg=buffer.name)

    return check


@pytest.fixture(scope="session")
def scale():
    """A small generator with a parallel loop, a heap allocation, a bounded scalar and estimates."""

    class Scale:
        src = hl.InputBuffer(hl.UInt(8), 2)
        gain = hl.InputScalar(hl.Int(16))
        invert = hl.InputScalar(hl.Bool())
        dst = hl.OutputBuffer(hl.Int(32), 2)

        def generate(self):
            x, y = hl.vars("x y")
            scaled = hl.Func("scaled")
            scaled[x, y] = hl.i32(self.src[x, y]) * self.gain
            self.dst[x, y] = hl.select(self.invert, -1, 1) * (scaled[x, y] + scaled[x + 1, y])
            self.gain.set_range(-9, 9)
            self.dst.set_estimates([(0, 640), (0, 480)])
            scaled.compute_root()
            self.dst.parallel(y).vectorize(x, 8)

    with mock.patch.dict(registry):  # other tests use the name
        return hl.generator(name="scale")(Scale)
