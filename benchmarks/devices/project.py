"""A manifest of some pipelines, and the commands that run on it."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.compilers import TARGETS

TARGET = TARGETS["avx2"]  # the newest that qemu runs


def write_manifest(folder: Path, sources: Sequence[Path]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    entries = [{"source": str(source), "name": source.stem} for source in sources]
    (manifest := folder / "pipeline.yaml").write_text(json.dumps({"targets": [TARGET], "generators": entries}))
    return manifest


def farm(verb: str, manifest: Path, *words: str) -> dict[str, Any]:
    """Gives the report's jobs by name."""
    command = [sys.executable, "-m", "farm", verb, manifest, "-o", manifest.with_name("out"), "--json", *words]
    return {job["name"]: job for job in json.loads(subprocess.check_output(command))["jobs"]}
