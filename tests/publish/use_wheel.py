"""Runs where only the wheel and NumPy are installed."""

import importlib.util
import threading

import imaging
import numpy as np

assert not importlib.util.find_spec("farm") and imaging.__version__ == "1.10"


def refused(kind, words, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"{words}: it was accepted")


photo = np.random.default_rng(0).integers(0, 256, (40, 90, 3), np.uint8)
right = (photo.astype(int) @ [77, 150, 29] + 128) >> 8
interleaved = photo.transpose(2, 0, 1)
grey = np.zeros((40, 90), np.uint8)
assert imaging.luma(interleaved, grey) is grey and (grey == right).all()
assert (imaging.luma(np.ascontiguousarray(interleaved)) == right).all(), "another layout, and no output given"
assert (imaging.luma(rgb=interleaved, shape=(20, 64)) == right[:20, :64]).all()
turned = np.zeros((90, 40), np.uint8).T
assert (imaging.luma(interleaved[:, ::-1], turned) == right[::-1]).all() and turned.any()

light = np.ones((3, 32, 48), np.float32)
y, x = np.mgrid[:32, :48] + 0.5
gain = (1 + 0.8 * ((x - 24) ** 2 + (y - 16) ** 2) / (24**2 + 16**2)) ** -2
np.testing.assert_allclose(imaging.vignette(light, 0.8, light), np.broadcast_to(gain, light.shape), rtol=1e-5)

refused(TypeError, "3-D array of uint8, not 3-D of float32", imaging.luma, light)
refused(TypeError, "can be written", imaging.luma, interleaved, np.broadcast_to(np.uint8(0), (40, 90)))
refused(TypeError, "strength must be a float32 number", imaging.vignette, light, "0.8")
refused(imaging.PipelineError, "rgb", imaging.luma, interleaved, shape=(41, 90))

results = []
threads = [threading.Thread(target=lambda: results.append(imaging.luma(interleaved))) for _ in range(4)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
assert len(results) == 4 and all((each == right).all() for each in results)
print("all well")
