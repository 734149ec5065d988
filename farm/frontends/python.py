"""The front end for generators that are written in Halide's Python API."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from inspect import cleandoc

from farm.frontends.contracts import GeneratorInfo, Instance, Invocation
from farm.frontends.reads import Reads
from farm.frontends.recorder import Recorder
from farm.hl import AutoschedulerParams, GeneratorContext, GeneratorParam, Target
from farm.hl.generators.loading import instantiate, load_generators
from farm.installed import is_users
from farm.project import SourceFile


class _WatchedContext(GeneratorContext):
    was_asked = False

    def autoscheduler_params(self) -> AutoschedulerParams:
        self.was_asked = True
        return super().autoscheduler_params()


class PythonSource:
    def __init__(self, file: SourceFile, reads: Reads) -> None:
        self._path, self._recorder, self._variables = file.path, Recorder(reads), dict(os.environb)
        self._earlier_modules = set(sys.modules)
        self._load()

    def _load(self) -> None:
        with self._recorder:
            self._classes = load_generators(self._path)

    def reload(self) -> None:
        """The user's own modules run again. Installed packages keep their state."""
        for name in sys.modules.keys() - self._earlier_modules:
            if (file := getattr(sys.modules[name], "__file__", None) or "").endswith(".py") and is_users(file):
                del sys.modules[name]
        if os.environb != self._variables:
            os.environb.clear()
            os.environb.update(self._variables)
        self._load()

    def generators(self) -> Sequence[GeneratorInfo]:
        return [
            GeneratorInfo(
                name, found.__name__, "_preset" in vars(found), _params_of(found), cleandoc(found.__doc__ or "")
            )
            for name, found in self._classes.items()
        ]

    def instantiate(self, invocation: Invocation) -> Instance:
        extra = dict(invocation.autoscheduler)
        autoscheduler = AutoschedulerParams(extra.pop("name", "farm") if invocation.autoschedule else "", extra)
        context = _WatchedContext(Target.from_spec(invocation.target), autoscheduler)
        with self._recorder:
            frozen = instantiate(self._classes[invocation.generator], context, invocation.params)
        return Instance(frozen.algorithm, frozen.schedule, context.was_asked)


def _params_of(generator: type) -> tuple[str, ...]:
    return tuple(name for name in dir(generator) if isinstance(getattr(generator, name, None), GeneratorParam))


load = PythonSource
