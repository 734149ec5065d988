"""Phones and boards that farm reaches through a shell. This is what the rest of farm knows of them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from farm.compiler.errors import HalideError
from farm.plugins.feature_table import (
    EXTENSIONS,
    SVE_FEATURES,
    dsp_features,
    extension_mask,
    features_lacking,
    features_with_extensions,
)
from farm.plugins.host import absent_features
from farm.plugins.target_spec import TargetSpec

DEVICES_VARIABLE = "FARM_DEVICES"
LONGEST_WAIT_S = 600.0  # for a device that others are using
# A system that has one of these has a DSP's driver.
FASTRPC_FILES = (
    *("/vendor/lib64/libcdsprpc.so", "/vendor/lib/libcdsprpc.so"),
    *(f"/usr/lib/{folder}libcdsprpc.so{end}" for folder in ("", "aarch64-linux-gnu/") for end in ("", ".1")),
)


class DeviceError(HalideError):
    """A device cannot be used, which says nothing against a pipeline. The text names it, and the fix."""


@dataclass(frozen=True)
class System:
    """A C library that a device has."""

    target: TargetSpec  # with no features
    loader: str


@dataclass(frozen=True)
class RemoteDevice:
    url: str
    folder: str  # on the machine that it is attached to, for the connection's socket
    model: str
    processor: str  # the cores that are used
    systems: tuple[System, ...]  # the main one first
    extensions: int  # the runtime's bits, for the main system
    caches: tuple[int, ...] = ()  # of the fastest core that is used, in bytes, from level 1
    other_cores: str = ""
    needs_warming: bool = False  # its cores slow down when idle
    is_emulated: bool = False
    is_its_host: bool = False  # so whatever else runs there disturbs its times
    has_dsp: bool = False

    @property
    def scheme(self) -> str:
        return self.url.partition(":")[0]

    @property
    def name(self) -> str:
        """Devices of one name are interchangeable. It holds no address, since locks and caches are shared."""
        name = f"{self.model} ({self.processor})" if self.model else self.processor
        return f"{name}, emulated" if self.is_emulated else name

    @property
    def best_target(self) -> TargetSpec:
        """With the fewest features that allow all that it has, but for SVE, which ties code to one vector length."""
        best = main = self.systems[0].target
        tokens = (token for token in features_with_extensions(main.arch, main.bits) if token not in SVE_FEATURES)
        each = (replace(main, features=frozenset([token])) for token in tokens)
        for one in sorted(filter(self.runs, each), key=lambda one: -extension_mask(one).bit_count()):
            if extension_mask(one) & ~extension_mask(best):
                best = replace(best, features=best.features | one.features)
        return best

    def system_for(self, target: TargetSpec) -> System | None:
        """The target's own, or else one that makes calls in the same way."""
        wanted = target.arch, target.bits, _convention(target)
        found = [s for s in self.systems if (s.target.arch, s.target.bits, _convention(s.target)) == wanted]
        return min(found, key=lambda s: ("musl" in s.target.triple) != ("musl" in target.triple), default=None)

    def lacks(self, target: TargetSpec) -> list[str]:
        """Of a target of its own architecture. A 64-bit ARM has all that 32-bit code may ask."""
        if not self.has_dsp and (offloading := dsp_features(target)):
            return sorted(offloading)
        if target.bits != self.systems[0].target.bits:
            return []
        known = EXTENSIONS[target.arch, target.bits]
        return features_lacking(target, {each.name for at, each in enumerate(known) if self.extensions >> at & 1})

    def runs(self, target: TargetSpec) -> bool:
        return self.system_for(target) is not None and not self.lacks(target)


def _convention(target: TargetSpec) -> str:
    if target.os not in ("linux", "android"):
        return "osx" if target.os == "ios" else target.os
    is_soft = target.bits == 32 and (target.os == "android" or "soft_float_abi" in target.features)
    return "soft float" if is_soft else "linux"


def chosen_version(versions: Sequence[TargetSpec], device: RemoteDevice | None) -> TargetSpec:
    """The one that a library runs on the device, or with none on this machine."""
    lacks = device.lacks if device and device.system_for(versions[0]) else absent_features
    return next((version for version in versions if not lacks(version)), versions[-1])


def urls_in(text: str) -> list[str]:
    """Splits a variable's value. A comma within a list of cores parts nothing."""
    return [url for url in re.split(r"[\s,]+(?=[A-Za-z]|$)", text.strip()) if url]


_in_use: ContextVar[RemoteDevice | None] = ContextVar("device", default=None)
device_in_use = _in_use.get


@contextmanager
def using(device: RemoteDevice | None) -> Iterator[None]:
    """Within the block, code that the device can run is run there."""
    token = _in_use.set(device)
    try:
        yield
    finally:
        _in_use.reset(token)
