"""Reaches a phone by the user's own `adb`."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Sequence

from farm.plugins.remote import DeviceError
from farm.plugins.runners.devices.runner import DeviceRunner

_LISTING_S = 30
_PLUG_IN = "Plug it in, turn USB debugging on, and check that `adb devices` lists it."


class Adb:
    def addresses(self, address: str) -> Sequence[str]:
        """With no serial, that of ANDROID_SERIAL, or else of each phone that is attached."""
        if not shutil.which("adb"):
            raise DeviceError(f"the device adb://{address} needs adb: sudo apt-get install adb")
        if serial := address or os.environ.get("ANDROID_SERIAL"):
            return [serial]
        try:
            done = subprocess.run(
                ("adb", "devices"), stdin=subprocess.DEVNULL, capture_output=True, timeout=_LISTING_S, check=False
            )
        except subprocess.TimeoutExpired:
            raise DeviceError("`adb devices` did not answer. Restart its server with `adb kill-server`.") from None
        lines = done.stdout.decode(errors="replace").splitlines()
        if not (serials := [line.partition("\t")[0] for line in lines if "\t" in line]):
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] if done.returncode else ""
            raise DeviceError(f"adb:// finds no device{f' ({said})' * bool(said)}. {_PLUG_IN}")
        return serials

    def shell(self, address: str) -> Sequence[str]:
        return ("adb", "-s", address, "shell", "-T", "sh")

    def fix(self, address: str, said: str) -> str:
        if "unauthorized" in said:
            return "Unlock it, and accept the prompt that asks to allow USB debugging."
        if "permissions" in said:
            return "Let your user open it: sudo apt-get install android-sdk-platform-tools-common"
        if "offline" in said:
            return "Plug it in again, or run `adb reconnect offline`."
        return "It needs Android 7 or later." if "pty" in said or "-T" in said else _PLUG_IN


runner = DeviceRunner("adb", Adb())
