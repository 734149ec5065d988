"""Loads one function of the user's, from a file that may also hold generators."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

from farm.compiler.errors import HalideError, Location
from farm.frontends.reads import Reads
from farm.frontends.recorder import Recorder
from farm.hl.generators.generator import LOADED_MODULE
from farm.hl.generators.loading import load_generators
from farm.project import suggest


def load_function(path: str, name: str) -> Callable[..., Any]:
    """Like a Recorder, it is only for a process that ends soon."""
    Recorder(Reads())  # so that stale bytecode hides no edit of a module that the file imports
    load_generators(path)
    defined = vars(sys.modules[LOADED_MODULE])
    if not callable(function := defined.get(name)):
        advice = suggest(name, (key for key, each in defined.items() if inspect.isfunction(each)), "functions there")
        raise HalideError(f"there is no function `{name}` for `expect`. {advice}", Location(path, 0))
    return function  # type: ignore[no-any-return]
