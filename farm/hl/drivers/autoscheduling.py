"""The records through which Halide's API names an autoscheduler."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from farm.hl.drivers.target import Target
from farm.hl.location import mistake


class AutoschedulerParams:
    def __init__(self, name: str = "", autoscheduler_params: Mapping[str, object] | None = None) -> None:
        self.name = name
        self.extra = {str(key): str(value) for key, value in (autoscheduler_params or {}).items()}

    def __repr__(self) -> str:
        return "<halide.AutoschedulerParams>"


class AutoSchedulerResults:
    def __init__(self) -> None:
        self.target = Target()
        self.autoscheduler_params = AutoschedulerParams()
        self.schedule_source = ""
        self.featurization: list[int] = []

    def __repr__(self) -> str:
        return "<halide.AutoSchedulerResults>"


def load_plugin(lib_name: str) -> None:
    """Scripts load Halide's autoschedulers before they name one. That needs no library here, and no other can load."""
    if "autoschedule_" not in Path(lib_name).name:
        raise mistake(f"Failed to load: {lib_name}. load_plugin cannot load Halide's native plugins into farm.")


def install_dir() -> str:
    return str(Path(__file__).parent.parent)
