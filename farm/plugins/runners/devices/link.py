"""A device that is connected: what it is, how hot it is, and why it failed."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, cast

from farm.compiler.errors import HalideError
from farm.plugins.discovery import device_runner
from farm.plugins.remote import DeviceError, RemoteDevice
from farm.plugins.runners.devices import survey
from farm.plugins.runners.devices.agent import Agent, Answer, Disconnected, NoRoom
from farm.plugins.runners.devices.transport import split_url
from farm.plugins.runners.hosted import agent_for

if TYPE_CHECKING:
    from farm.plugins.runners.devices.runner import DeviceRunner

_LOGIN_S, _LOGIN_WITH_PROMPTS_S = 30.0, 180.0
_MOST_KEPT = 1 << 30
_COOLING_S, _HEAT_EVERY_S = 90.0, 0.25


def _has_terminal() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty"):
        return True
    return False


class Link:
    def __init__(self, url: str, folder: str) -> None:
        self.url, self._folder = url, folder
        self.turn, self._connecting = threading.Lock(), threading.Lock()
        self.failure = self.warning = ""
        self.agent: Agent | None = None
        self.cores: list[int] = []
        self._address, self._choice = split_url(url)
        self._transport = cast("DeviceRunner", device_runner(url)).transport
        self._device: RemoteDevice | None = None
        self._cool: dict[str, int] = {}  # the heat that each file shows when it is
        self._heat: dict[str, int] = {}
        self._heat_read = 0.0

    def device(self) -> RemoteDevice:
        with self._connecting:
            if self.failure:
                raise DeviceError(self.failure)
            try:
                self._device = self._device or self._connect()
            except Exception as error:
                raise self.failed(error) from None
        return self._device

    def failed(self, error: Exception) -> DeviceError:
        """From now on, every request gets the same answer."""
        said = " ".join(str(error).splitlines()[-3:])[-400:]
        aside = f" ({said.rstrip('.')})" * bool(said)
        if isinstance(error, NoRoom):
            cause = "is full, or lets no program run from its temporary folder. Make room there, or set its TMPDIR."
        elif not isinstance(error, Disconnected):
            cause = f"cannot be used: {said}"
        elif "out of memory" in said:
            cause = "has too little memory for the inputs. Give a smaller --size."
        elif self._device:
            cause = f"was lost{aside}. Check its cable or network, and run the command again."
        elif self.agent and self.agent.room:
            cause = f"cannot run farm's programs{aside}. They need glibc, musl, Android 7 or macOS."
        else:
            cause = f"cannot be reached{aside}. {self._transport.fix(self._address, str(error))}"
        self.failure = self.failure or f"the device {self.url} {cause}"
        return DeviceError(self.failure)

    def _connect(self) -> RemoteDevice:
        self.agent = agent = Agent(self._transport.shell(self._address))
        found = survey.Survey(agent.ask_shell(survey.SCRIPT, _LOGIN_WITH_PROMPTS_S if _has_terminal() else _LOGIN_S))
        if not (systems := found.systems):
            raise HalideError(f"it is {found.uname}. farm runs code on x86-64 and ARM, with Linux, Android or macOS.")
        agent.room = min(found.memory // 8 or _MOST_KEPT, _MOST_KEPT)
        greeting = agent.install(agent_for(systems[0]))
        cores = found.cores(greeting.cores)
        if not (used := survey.chosen_cores(cores, self._choice)) or not (greeting.cores or used == cores):
            own = f"{survey.described(cores)}, numbered from {cores[0].number}"
            raise HalideError(f"farm cannot keep to cores={self._choice} there. It has {own}.")
        self.cores, self._cool = [core.number for core in used], found.heat_files(used)
        own_boot = Path(survey.BOOT_ID)
        return RemoteDevice(
            self.url,
            self._folder,
            found.model,
            survey.described(used),
            systems,
            greeting.extensions,
            found.caches(max(used, key=lambda core: core.speed)),
            survey.described([core for core in cores if core not in used]),
            needs_warming=found.slows_when_idle(used),
            is_emulated=greeting.is_emulated,
            is_its_host=own_boot.exists() and own_boot.read_text().strip() == found.boot_id,
            has_dsp=found.has_dsp,
        )

    def is_throttled(self) -> bool:
        assert self.agent
        if self._cool and time.monotonic() > self._heat_read + _HEAT_EVERY_S:
            said = b""
            for answer, payload in self.agent.answers(self.agent.start(survey.reading(list(self._cool)), ())):
                if answer == Answer.ENDED:
                    break
                said += payload
            values = survey.read_values(said.decode(errors="replace"))
            self._heat = {path: survey.heat(path, value) for path, value in values.items()}
            self._cool |= {path: heat for path, heat in self._heat.items() if heat < self._cool[path]}
            self._heat_read = time.monotonic()
        return any(heat > self._cool[path] for path, heat in self._heat.items())

    def cool(self, look: Callable[[], None]) -> None:
        """A device that will not cool is taken as it is from then on."""
        deadline = time.monotonic() + _COOLING_S
        while self.is_throttled():
            look()
            time.sleep(2 * _HEAT_EVERY_S)
            if time.monotonic() > deadline:
                self._cool |= self._heat
                fix = "Cool it, plug it in, or turn its battery saver off."
                self.warning = f"the device {self.url} was timed while throttled, after {_COOLING_S:g} s of rest. {fix}"
