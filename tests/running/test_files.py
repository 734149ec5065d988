import io

import imagecodecs
import numpy as np
import pytest
from scipy.io import loadmat

from farm import hl
from farm.hl.buffers.array_files import encode_array

VALUES = np.random.default_rng(0).integers(0, 256, (4, 6, 7), np.uint8)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), np.int32(200)])
def test_a_png_holds_planar_and_interleaved_channels_exactly(channels, scale):
    planar = VALUES[:channels] * scale
    pixels = np.moveaxis(planar, 0, 2)
    for contents, note in (encode_array(planar, "a.png"), encode_array(pixels, "a/.PNG")):
        np.testing.assert_array_equal(np.atleast_3d(imagecodecs.png_decode(contents)), pixels)
        assert note is None


def test_bytes_in_a_deep_png_are_kept_with_a_note():
    contents, note = encode_array(VALUES[0].astype(np.uint16), "a.png")
    np.testing.assert_array_equal(imagecodecs.png_decode(contents), VALUES[0].astype(np.uint16), strict=True)
    assert "looks black" in note


def test_a_jpeg_says_that_it_is_lossy_and_refuses_what_it_cannot_hold():
    contents, note = encode_array(np.full((3, 16, 16), 0.5, np.float32), "a.jpg")
    np.testing.assert_array_equal(imagecodecs.jpeg8_decode(contents), np.full((16, 16, 3), 128))
    assert "A JPEG changes the values" in note
    for values in (VALUES, VALUES[0] * np.uint16(2), np.zeros((5, 5, 5), np.uint8)):
        with pytest.raises(ValueError, match=r"\.(npy|png) file"):
            encode_array(values, "a.jpg")


def test_halides_other_formats():
    values = VALUES[:3].astype(np.int16) - 100
    np.testing.assert_array_equal(imagecodecs.tiff_decode(encode_array(values, "a.tiff").contents, index=None), values)
    np.testing.assert_array_equal(loadmat(io.BytesIO(encode_array(values, "f.mat").contents))["f"], values.T)


def test_realize_writes_a_table_as_far_as_the_data_reads_it(tmp_path):
    x, table, out, gain = hl.Var("x"), hl.Func("table"), hl.Func("out"), hl.Param(hl.Int(32), "gain", 3)
    table[x] = x * gain
    out[x] = table[hl.Buffer(np.uint8([5, 9, 7]))[x]]
    table.debug_to_file(str(tmp_path / "table.npy"))
    out.realize(hl.Buffer(hl.Int(32), [3]))
    np.testing.assert_array_equal(np.load(tmp_path / "table.npy"), np.arange(5, 10) * 3)
