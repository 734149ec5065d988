"""`farm generate`: a generator's own command line, for build systems, with a list of the files that it read."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from farm.build.reads import files_read
from farm.build.recorder import Recorder
from farm.hl.drivers import command_line, loading
from farm.plugins.cache_root import cache_root


def generate(source: Path, flags: Sequence[str], depfile: Path | None) -> None:
    """Prints and exits as `hl.main()` does."""
    sys.argv = [str(source), *flags]
    # The recorder passes over temporary files, and the project may lie among them.
    with tempfile.TemporaryDirectory(prefix="farm-") as tempfile.tempdir:
        recorder = Recorder(os.sep)
        with command_line.plain_errors(str(source.absolute())), recorder:
            loading.load_generators(source)
            written = command_line.run_flags()
    if depfile and written:
        paths = [os.sep + path for path in files_read(recorder.reads)]
        # farm's own cache is read too, and may be deleted.
        kept = [path for path in paths if not Path(path).is_relative_to(cache_root()) and path not in written]
        depfile.write_bytes(os.fsencode(f"{_escaped(written[0])}: {' '.join(map(_escaped, kept))}\n"))


def _escaped(path: str) -> str:
    return re.sub(r"([ #])", r"\\\1", path).replace("$", "$$")
