import re

import numpy as np
import pytest
from PIL import Image

from farm import hl
from farm.execute.expectation import Unmet, compare_with_file, compare_with_function
from farm.hl.frozen.freeze import freeze
from farm.project import Tolerance

SRC = np.random.default_rng(0).integers(0, 250, (20, 40), np.uint8)
OUTPUTS = {"exact": SRC + 3, "light": SRC / np.float32(255)}


@pytest.fixture(scope="module")
def algorithm():
    src, add, (x, y) = hl.ImageParam(hl.UInt(8), 2, "src"), hl.Param(hl.UInt(8), "add"), hl.vars("x y")
    exact, light = hl.Func("exact"), hl.Func("light")
    exact[x, y], light[x, y] = src[x, y] + add, src[x, y] / 255.0
    return freeze([exact, light], [src, add], hl.get_host_target()).algorithm


@pytest.mark.parametrize(
    ("function", "tolerance", "said"),
    [
        (lambda a, b: (a + b, a / 255), {}, None),
        (lambda add, src: {"exact": src.astype(int) + add}, {}, None),
        (lambda a, b: {"exact": a + b + 1}, {"steps": 1}, None),
        (lambda a, b: {"exact": a + b + 1}, {}, "800 of 800 values of exact differ"),
        (lambda a, b: {"exact": np.where(a == a.max(), 0, a + b)}, {"outliers": 0.02}, None),
        (lambda a, b: {"light": a / 256}, {"relative": 0.01}, None),
        (lambda a, b: {"light": a / 256}, {}, "values of light differ"),
        (lambda a, b: {"light": a * np.nan}, {}, "should be nan"),
        (lambda a, b: {"exact": a.T}, {}, "the shape (40, 20), but the pipeline gives (20, 40)"),
        (lambda a, b: {"exakt": a}, {}, "Did you mean `exact`?"),
        (lambda a, b: (a + b, None), {}, "it gives NoneType for light"),
        (lambda a, b: {"exact": [[1, 2], [3]]}, {}, "it gives list for exact"),
        (lambda a, b: {}, {}, "Return a tuple of them all"),
        (lambda a: a, {}, "it takes (a), but the pipeline's inputs are (src, add)"),
    ],
)
def test_a_function(algorithm, function, tolerance, said):
    arguments = algorithm, function, {"src": SRC, "add": 3}, OUTPUTS, Tolerance(**tolerance)
    if said is None:
        return compare_with_function(*arguments)
    with pytest.raises(Unmet, match=re.escape(said)):
        compare_with_function(*arguments)


def test_a_picture_stands_for_floats_to_half_a_step(algorithm, tmp_path):
    def compared(pixels, outputs):
        Image.fromarray(pixels).save(tmp_path / "golden.png")
        compare_with_file(algorithm, "light", str(tmp_path / "golden.png"), outputs, Tolerance())

    compared(SRC, {"light": OUTPUTS["light"] + np.float32(0.4 / 255)})
    with pytest.raises(Unmet, match="800 of 800"):
        compared(SRC + 1, OUTPUTS)
    with pytest.raises(Unmet, match="it is 30x20 with 1 channel, but light is 40x20"):
        compared(SRC[:, :30], OUTPUTS)
