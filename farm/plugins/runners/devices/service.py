"""What a link does for one of the processes that use it."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shlex
import struct
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import NamedTuple

from farm.compiler.errors import HalideError
from farm.digests import digest
from farm.plugins.remote import LONGEST_WAIT_S, DeviceError, RemoteDevice
from farm.plugins.runners.devices.agent import Agent, Answer, Disconnected, NoRoom, Order
from farm.plugins.runners.devices.link import Link
from farm.plugins.runners.hosted import PROGRAM
from farm.plugins.runners.process import Record


class Exchange(NamedTuple):
    records: bytes
    ending: tuple[int, str] | None = None  # as a HarnessProcess gives it
    is_late: bool = False


class _Late(Exception):
    pass


class Service:
    """A request is the name of a method, and its arguments."""

    def __init__(self, link: Link, connection: Connection) -> None:
        self._link, self._connection = link, connection
        self._programs: set[int] = set()
        self._files: list[str] = []  # until the program's first reply shows that it has loaded them
        self._has_turn = False

    @property
    def _agent(self) -> Agent:
        self._link.device()
        assert self._link.agent
        return self._link.agent

    def serve(self) -> None:
        try:
            while True:
                name, *arguments = self._connection.recv()
                try:
                    answer = getattr(self, name)(*arguments)
                except DeviceError as error:
                    answer = error
                except (EOFError, OSError):
                    raise
                except Exception as error:
                    answer = self._link.failed(error)
                self._connection.send(answer)
        except (EOFError, OSError):
            pass
        finally:
            with contextlib.suppress(Disconnected, DeviceError):
                for number in list(self._programs):
                    self.stop(number)
            with contextlib.suppress(Disconnected, DeviceError):
                self.end_turn()

    def _look(self) -> None:
        """A client sends nothing while it waits, so anything to read means that it has gone."""
        if self._connection.poll():
            raise EOFError

    def describe(self) -> RemoteDevice:
        return self._link.device()

    def warning(self) -> str:
        return self._link.failure or self._link.warning

    def take_turn(self, is_alone: bool) -> None:
        """It is alone among the users of all machines. Any turn proves that the device still answers."""
        agent, deadline = self._agent, time.monotonic() + LONGEST_WAIT_S
        self._has_turn = self._link.turn.acquire(timeout=LONGEST_WAIT_S)
        while not (self._has_turn and agent.ask(Order.LOCK, bytes([fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH]))):
            self._look()
            if time.monotonic() > deadline:
                raise self._link.failed(HalideError(f"another farm has kept it busy for {LONGEST_WAIT_S:g} s."))
            time.sleep(0.05)

    def end_turn(self) -> None:
        if self._has_turn:
            try:
                self._remove_files()
                self._agent.send(Order.LOCK, 0, bytes([fcntl.LOCK_UN]))
            finally:
                self._has_turn = False
                self._link.turn.release()

    def is_throttled(self) -> bool:
        return self._link.is_throttled()

    def cool(self) -> None:
        self._link.cool(self._look)

    def start(self, files: Mapping[str, bytes], variables: Mapping[str, str]) -> int:
        agent, settings = self._agent, " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
        self._files = list(files)
        for name, contents in files.items():
            if not agent.ask(Order.SAVE, name.encode(), agent.kept(digest(contents), contents)):
                raise NoRoom
        number = agent.start(f'export {settings} LD_LIBRARY_PATH="$PWD"; exec ./{PROGRAM}', self._link.cores)
        self._programs.add(number)
        return number

    def feed(self, number: int, contents: bytes) -> None:
        self._agent.send(Order.FEED, number, contents)

    def feed_kept(self, number: int, sha256: str, contents: bytes | None) -> bool:
        """False if it needs the contents, which it keeps for the next time."""
        if kept := self._agent.kept(sha256, contents):
            self._agent.send(Order.FEED_KEPT, number, struct.pack("<I", kept))
        return bool(kept)

    def reply(self, number: int, limit_s: float | None) -> Exchange:
        try:
            return self._reply(number, self._look if limit_s is None else self._limited_look(limit_s))
        except _Late:
            return Exchange(b"", is_late=True)
        finally:
            self._remove_files()

    def _remove_files(self) -> None:
        while self._files:
            self._agent.send(Order.REMOVE, 0, self._files.pop().encode())

    def _limited_look(self, seconds: float) -> Callable[[], None]:
        deadline = time.monotonic() + seconds

        def look() -> None:
            self._look()
            if time.monotonic() > deadline:
                raise _Late

        return look

    def _reply(self, number: int, look: Callable[[], None]) -> Exchange:
        records, said, at = bytearray(), b"", 0
        for answer, payload in self._agent.answers(number, look):
            if answer == Answer.ENDED:
                status = os.waitstatus_to_exitcode(int.from_bytes(payload, "little"))
                return Exchange(bytes(records), (status, said.decode(errors="replace")))
            if answer == Answer.ERRORS:
                said = (said + payload)[-4096:]
                continue
            records += payload
            while at + 8 <= len(records):
                kind, size = struct.unpack_from("<2I", records, at)
                if kind <= Record.SERVED and at + 8 + size > len(records):
                    break
                if kind >= Record.SERVED:
                    return Exchange(bytes(records))
                at += 8 + size
        raise AssertionError("answers never run out")

    def stop(self, number: int) -> None:
        self._programs.discard(number)
        self._agent.send(Order.DISCARD, number)
