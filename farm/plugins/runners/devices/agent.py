"""The one connection to a device: a shell at first, and then the program that agent.c describes."""

from __future__ import annotations

import contextlib
import itertools
import os
import queue
import select
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from farm.host_system import enlarge_pipe

Order = IntEnum("Order", "BEAT KEEP SAVE REMOVE START FEED FEED_KEPT LOCK DISCARD", start=0)
Answer = IntEnum("Answer", "ALIVE GREETING OUTPUT ERRORS ENDED DONE", start=0)

_MASK_BYTES = 128
_BEAT_S, _SILENCE_S, _LEAVE_S, _LOOK_S = 2.0, 20.0, 5.0, 0.1
_EMULATORS_RATIO = 5
_MARK = "farm-has-spoken"
# It tries each folder, since one may be full or forbid programs. The shell outlives the agent, to tidy up.
_INSTALL = """\
{{
trap '' HUP PIPE; trap 'cd /; rm -rf "$d"' EXIT; ulimit -c 0; d=
for p in "${{TMPDIR:-/tmp}}" /data/local/tmp /tmp /var/tmp "${{HOME:-/tmp}}"; do
    d=$(mktemp -d "$p/farm.XXXXXX") && cd "$d" && dd if=/dev/zero of=t bs=65536 count=32 &&
        echo exit >t && chmod 700 t && ./t && rm t && break
    cd /; rm -rf "$d"; d=
done 2>/dev/null
echo "$d"; echo {mark}
[ -n "$d" ] && dd of=agent bs=1 count={size} 2>/dev/null && chmod 700 agent && ./agent
exit
}}
"""


class Disconnected(Exception):
    """The text is what the connection's command last said."""


class NoRoom(Exception):
    """The device cannot hold or run a file."""


class Greeting(NamedTuple):
    extensions: int
    cores: list[int]  # that we may use; none if the system cannot say
    is_emulated: bool


class Agent:
    """Its methods raise Disconnected. Any thread may `send`, but only one at a time may await an answer."""

    def __init__(self, command: Sequence[str]) -> None:
        self.room = 0  # for what is kept, in bytes
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors)
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        enlarge_pipe(self._input.fileno())
        self._sending, self._numbers = threading.Lock(), itertools.count(1)
        self._answers: queue.SimpleQueue[tuple[int, int, bytes]] = queue.SimpleQueue()
        self._kept: dict[str, tuple[int, int]] = {}  # numbers and sizes by digest, the last used last
        self._heard, self._has_ended, self._silence = time.monotonic(), threading.Event(), ""

    def ask_shell(self, script: str, seconds: float) -> str:
        """What a login prints first is dropped."""
        self._write(f"{{ echo; echo {_MARK}-first\n{script}\necho; echo {_MARK}; }}\n".encode())
        return self._shell_output(seconds).rpartition(f"{_MARK}-first\n")[2]

    def install(self, program: bytes) -> Greeting:
        self._write(_INSTALL.format(mark=_MARK, size=len(program)).encode())
        if not self._shell_output(_SILENCE_S).strip():
            raise NoRoom
        self._write(program)
        self._heard = time.monotonic()
        for work in (self._listen, self._beat):
            threading.Thread(target=work, daemon=True).start()
        floats, integers, extensions, mask = struct.unpack(f"<3Q{_MASK_BYTES}s", next(self.answers(0))[1])
        cores = [n for n in range(8 * _MASK_BYTES) if mask[n // 8] >> n % 8 & 1]
        return Greeting(extensions, cores, floats > _EMULATORS_RATIO * integers)

    def send(self, order: Order, number: int, payload: bytes = b"") -> None:
        self._write(struct.pack("<3I", order, number, len(payload)), payload)

    def answers(self, number: int, look: Callable[[], None] = lambda: None) -> Iterator[tuple[int, bytes]]:
        """Those about one thing. It calls `look` now and then, which may raise."""
        while True:
            look()
            try:
                answer, about, payload = self._answers.get(timeout=_LOOK_S)
            except queue.Empty:
                if self._has_ended.is_set():
                    raise self._disconnected() from None
            else:
                if about == number:
                    yield answer, payload

    def ask(self, order: Order, payload: bytes = b"", number: int = 0) -> bool:
        self.send(order, number := number or next(self._numbers), payload)
        return next(self.answers(number))[1] != b"\0"

    def kept(self, sha256: str, contents: bytes | None) -> int:
        """Gives the number of those bytes on the device, and sends them only if they are not there. 0 if it cannot."""
        if not (found := self._kept.pop(sha256, None)):
            if contents is None:
                return 0
            while self._kept and len(contents) + sum(size for _, size in self._kept.values()) > self.room:
                self.send(Order.DISCARD, self._kept.pop(next(iter(self._kept)))[0])
            found = next(self._numbers), len(contents)
            self.send(Order.KEEP, found[0], contents)
        self._kept[sha256] = found
        return found[0]

    def start(self, command: str, cores: Collection[int]) -> int:
        mask = sum(1 << core for core in cores).to_bytes(_MASK_BYTES, "little")
        self.send(Order.START, number := next(self._numbers), mask + command.encode())
        return number

    def close(self) -> None:
        """Returns once the device has tidied up, if it still answers."""
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._input.fileno())  # a thread may be stuck in a write
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_LEAVE_S if self.room else 0)
        self._process.terminate()
        self._process.wait()

    def _write(self, *parts: bytes) -> None:
        try:
            with self._sending:
                self._input.writelines(parts)
                self._input.flush()
        except OSError:
            raise self._disconnected() from None

    def _shell_output(self, seconds: float) -> str:
        text, deadline = b"", time.monotonic() + seconds
        while not text.endswith(f"{_MARK}\n".encode()):
            if not select.select([self._output], [], [], max(deadline - time.monotonic(), 0))[0]:
                self._give_up(seconds)
                raise self._disconnected()
            if not (more := os.read(self._output.fileno(), 1 << 16)):
                raise self._disconnected()
            text += more
        return text.decode(errors="replace").removesuffix(f"{_MARK}\n")

    def _listen(self) -> None:
        while len(head := self._output.read(12)) == 12:
            answer, number, size = struct.unpack("<3I", head)
            if answer > Answer.DONE or len(payload := self._output.read(size)) < size:
                break
            self._heard = time.monotonic()
            if answer != Answer.ALIVE:
                self._answers.put((answer, number, payload))
        self._has_ended.set()

    def _beat(self) -> None:
        def beat() -> None:
            with contextlib.suppress(Disconnected):
                self.send(Order.BEAT, 0)

        while not self._has_ended.wait(_BEAT_S):
            if time.monotonic() > self._heard + _SILENCE_S:
                self._give_up(_SILENCE_S)
            elif not self._sending.locked():
                threading.Thread(target=beat, daemon=True).start()  # since a write to a dead link may never return

    def _give_up(self, seconds: float) -> None:
        self._silence = f"It did not answer for {seconds:g} s."
        self._process.kill()
        self._has_ended.set()

    def _disconnected(self) -> Disconnected:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        said = os.pread(self._errors.fileno(), 1 << 16, 0).decode(errors="replace").strip()
        return Disconnected(f"{said}\n{self._silence}".strip())
