"""Arrays of every kind become pictures that show what they hold."""

import numpy as np
import pytest

from farm.build.worker.imaging import LARGE, difference, picture
from farm.execute.check.evidence import Mismatch
from tests.report.conftest import decoded, ramp

MAGENTA, RED = (255, 0, 255), (230, 30, 30)


def where(pixels, colour, slack=0):
    rows, columns = np.nonzero((np.abs(pixels - colour) <= slack).all(axis=2))
    return columns.mean() / pixels.shape[1], rows.mean() / pixels.shape[0]


@pytest.mark.parametrize("axis", [0, 2], ids=["planar", "interleaved"])
def test_channels_are_found_in_either_layout(axis):
    drawn = picture("rgb", np.stack([ramp(), 0 * ramp(), 255 - ramp(), ramp()], axis), LARGE)
    pixels = decoded(drawn["url"])
    assert (list(pixels[0, 0]), list(pixels[0, -1])) == ([10, 0, 245], [199, 0, 56])
    assert pixels.shape[:2] == (7 * 48, 7 * 64) and drawn["note"] == "the first 3 channels"


@pytest.mark.parametrize(
    ("values", "range_", "ends"),
    [
        (ramp().astype(np.uint16) * 4, "40 to 796", (0, 255)),
        (ramp() / np.float32(255), "0.03922 to 0.7804", (10, 199)),
        (ramp() > 100, "0 to 1", (0, 255)),
        (ramp() // 100, "0 to 1", (0, 255)),
        (ramp().astype(np.uint64) << 56, f"{10 << 56} to {199 << 56}", (0, 255)),
        (np.full((9, 9), 7, np.int32), "7", (255, 255)),
    ],
)
def test_every_type_is_visible(values, range_, ends):
    drawn = picture("f", values, LARGE)
    assert (drawn["range"], tuple(decoded(drawn["url"])[0, [0, -1], 0])) == (range_, ends)


def test_signs_have_colours_and_a_table_is_plotted():
    signed = decoded(picture("f", ramp().astype(np.int16) - 100, LARGE)["url"])
    assert signed[0, 0].argmax() == 2 and signed[0, -1].argmax() == 0
    heights = (decoded(picture("table", ramp()[0], LARGE)["url"])[..., 2] > 128).sum(axis=0)
    assert heights[0] < 20 and heights[-1] > 230 and (np.diff(heights) >= 0).all()
    assert picture("total", np.array(2.5), LARGE)["range"] == "2.5"


def test_one_bad_value_among_millions_shows():
    values = np.full((1500, 2000), 0.5, np.float32)
    values[301, 1501] = np.nan
    drawn = picture("f", values, LARGE)
    assert drawn["range"] == "0.5, 1 NaN"
    pixels = decoded(drawn["url"])
    assert where(pixels, MAGENTA, 60) == pytest.approx((0.75, 0.2), abs=0.01)

    is_wrong = np.isnan(values)
    marked = difference(Mismatch(values, np.full_like(values, 0.5), is_wrong, np.ones_like(is_wrong), (1501, 301)))[2]
    assert where(decoded(marked["url"]), RED, 10) == pytest.approx((0.75, 0.2), abs=0.01)
    assert marked["range"] == "1 of 3,000,000 values"


@pytest.mark.parametrize("shape", [(), (1,), (5,), (1, 1, 700), (3, 3), (2, 5000), (6, 7, 8, 9), (0, 4)])
@pytest.mark.parametrize("fill", [np.nan, -np.inf, 1e308])
def test_any_shape_is_drawn_within_its_room(shape, fill):
    values = np.full(shape, fill)
    values.flat[:1] = -1e308
    drawn, marks = [picture("f", values, LARGE)], np.ones(shape, bool)
    drawn += difference(Mismatch(values, -values, marks, marks, [0] * len(shape))) if values.size else []
    for each in drawn:
        assert bool(each["url"]) == (values.size > 1)
        assert not each["url"] or decoded(each["url"]).shape[:2] == (each["height"], each["width"])
        assert each["width"] <= LARGE[0] and each["height"] <= LARGE[1]
