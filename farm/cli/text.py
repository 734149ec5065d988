"""Reads sizes, and makes text safe to print. It is apart from `display`, which takes a while to import."""

from __future__ import annotations

import re
from collections.abc import Sequence

from farm.project import UsageError


def printable(text: str) -> str:
    """Users' text, without the control characters that would drive a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def parse_sizes(texts: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """By buffer name, and the outputs' under the empty name."""
    sizes = {}
    for text in texts:
        name, _, extents = text.rpartition("=")
        words = re.split(r"\s*[xX*,\N{MULTIPLICATION SIGN}]\s*", extents.strip())
        if not all(re.fullmatch(r"[0-9]{1,10}", word) and 0 < int(word) < 2**31 for word in words):
            raise UsageError(f"--size {text} is not a size. Give extents from 1 up, as in 1920x1080 or src=640x480x3.")
        sizes[name.strip()] = tuple(map(int, words))
    return sizes
