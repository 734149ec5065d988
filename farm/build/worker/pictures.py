"""A job's pictures, as plain data. They show the user's samples, so they go only to the page and the local cache."""

from __future__ import annotations

from typing import TypedDict


class Picture(TypedDict):
    name: str
    url: str  # a `data:` URL; empty for a single value
    width: int  # these two are of the image
    height: int
    extents: list[int]  # of the values, width first
    range: str
    note: str  # how values became colours, unless that is the usual way


class Pictures(TypedDict, total=False):
    inputs: list[Picture]
    outputs: list[Picture]
    stages: list[Picture]  # thumbnails
    notes: list[str]
