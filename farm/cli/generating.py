"""`farm generate`: one generator for a build system, with Halide's flags and a list of the files that it read."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from farm.build.executors.pool import Executors
from farm.build.generate import GenerateSettings, Generation
from farm.build.report.records import shortened
from farm.cli.text import printable
from farm.compiler.errors import HalideError
from farm.hl.generators.flags import parse_flags, time_limit, write_outputs
from farm.installed import is_users
from farm.project import UsageError


def generate(source: Path, words: Sequence[str], settings: GenerateSettings, depfile: Path | None) -> None:
    """Any mistake exits with status 1, as a Halide generator does."""
    try:
        with contextlib.closing(Executors(None)) as executors:
            generation = Generation(executors, source, settings)
            flags = parse_flags(words, generation.generators)
            with time_limit(flags.seconds):
                run, check = partial(generation.run_generator, flags), partial(generation.check, flags)
                written = write_outputs(flags, run, check)
    except (HalideError, UsageError) as error:
        is_ours = isinstance(error, HalideError) and not (error.where and is_users(error.where.file))
        text = f"Error: {error.message}" if isinstance(error, HalideError) and is_ours else str(error)
        raise SystemExit(printable(shortened(text))) from None
    for note in filter(None, generation.notes):
        print(printable(shortened(note)), file=sys.stderr)
    if depfile and written:
        read = [path for path in generation.reads.dependencies() if path not in written]
        depfile.write_bytes(os.fsencode(f"{_escaped(written[0])}: {' '.join(map(_escaped, read))}\n"))


def _escaped(path: str) -> str:
    return re.sub(r"([ #])", r"\\\1", path).replace("$", "$$")
