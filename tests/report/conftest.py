import base64
import io

import numpy as np
from PIL import Image

from tests.build.conftest import new_workspace, qemu, workspace  # noqa: F401


def decoded(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")).astype(int)


def ramp(width=64, height=48):
    """It brightens from 10 on the left to 199 on the right."""
    return np.tile(np.linspace(10, 199, width).round().astype(np.uint8), (height, 1))
