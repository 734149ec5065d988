"""The process that holds the connection to Ray: one loop over the driver's requests and Ray's futures."""

from __future__ import annotations

import contextlib
import os
import queue
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any, Literal, NoReturn

import ray
from ray import exceptions

from farm.build.executors.cluster import messages
from farm.build.executors.cluster.channel import Channel
from farm.build.executors.cluster.joining import Refused, joined
from farm.build.executors.cluster.messages import ARCH_LABEL, Answer, Call, Needs, NoAnswer, Reply, Request, View

_NODE_LABEL = "ray.io/node-id"
_LEAVE_S = 6.0

_Event = Request | tuple[int | None, Future[Any]] | None  # a future is a call's, or a look's; None ends the loop


def _make_entry() -> Callable[..., Any]:
    """A local function travels as code, so it answers even on a node whose farm is another, or is missing."""

    def farm(request: bytes, leaves_blob: bool, *blobs: bytes) -> Any:
        import ray

        node_id, blob = ray.get_runtime_context().get_node_id(), b""
        try:
            from farm.build.executors.cluster.node import serve

            answer, blob = serve(request, blobs)
            reply = (node_id, answer, "")
        except Exception as error:
            reply = (node_id, b"", f"{type(error).__name__}: {error}")
        return (reply, blob) if leaves_blob else reply

    return farm


def _selector(needs: Needs) -> dict[str, str]:
    selector = {ARCH_LABEL: f"in({','.join(sorted(needs.kind.arch_labels))})"} if needs.kind.arch_labels else {}
    if needs.only or needs.excluded:
        selector[_NODE_LABEL] = needs.only or f"!in({','.join(sorted(needs.excluded))})"
    return selector


def _cause(error: BaseException) -> str:
    """Ray's messages run to many lines, with the cause first unless they hold a traceback."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1] if any(line.startswith(("Traceback", '  File "')) for line in lines) else lines[0]


def _what_is_lost(error: BaseException) -> Literal["worker", "node", "blob", "room"]:
    error = getattr(error, "cause", error)  # an argument's error reaches us inside the task's
    if isinstance(error, exceptions.ObjectStoreFullError | exceptions.OutOfDiskError):
        return "room"
    if isinstance(error, exceptions.ObjectLostError | KeyError):
        return "blob"
    return "node" if isinstance(error, exceptions.NodeDiedError | exceptions.TaskUnschedulableError) else "worker"


class Relay:
    def __init__(self, reply: Callable[[Reply], None], events: queue.SimpleQueue[_Event], look: Callable[[], View]):
        self._reply, self._events, self._look = reply, events, look
        self._looker = ThreadPoolExecutor(1)  # a head that does not answer must not hold up results
        self._pending: dict[int, Any] = {}
        self._stored: dict[str, Any] = {}  # a reference, or why there is none
        # The driver tries again, since it splits a batch and may choose other nodes.
        entry = ray.remote(max_retries=0, enable_task_events=False)(_make_entry())

        @lru_cache(1024)
        def entry_for(needs: Needs, results: int) -> Any:
            held = {"num_cpus": needs.cores, "num_gpus": needs.kind.gpus, "memory": needs.kind.memory or None}
            return entry.options(**held, label_selector=_selector(needs), num_returns=results)

        self._entry_for = entry_for

    def serve(self) -> None:
        while (event := self._events.get()) is not None:
            match event:
                case Call():
                    self._call(event)
                case messages.Store(name, contents):
                    try:
                        self._stored[name] = ray.put(contents)
                    except exceptions.RayError as error:
                        self._stored[name] = error
                case messages.Forget(name):
                    self._stored.pop(name, None)
                case messages.Cancel(number):
                    if pending := self._pending.pop(number, None):
                        ray.cancel(pending, force=True)
                case messages.Look():
                    self._await(None, self._looker.submit(self._look))
                case (number, future):
                    self._pass_on(number, future)

    def _await(self, number: int | None, future: Future[Any]) -> None:
        future.add_done_callback(lambda done: self._events.put((number, done)))

    def _call(self, call: Call) -> None:
        try:
            blobs = [self._stored[name] for name in call.blobs]
            if failure := next((each for each in blobs if isinstance(each, Exception)), None):
                raise failure
            entry = self._entry_for(call.needs, 2 if call.store_as else 1)
            pending = entry.remote(call.request, bool(call.store_as), *blobs)
        except (exceptions.RayError, KeyError) as error:
            self._reply(NoAnswer(call.number, _cause(error), _what_is_lost(error)))
            return
        if call.store_as:
            pending, self._stored[call.store_as] = pending
        self._pending[call.number] = pending
        self._await(call.number, pending.future())

    def _pass_on(self, number: int | None, future: Future[Any]) -> None:
        if number is None:
            if future.exception() is None:  # the driver decides how long a silence to bear
                self._reply(future.result())
        elif self._pending.pop(number, None):
            error = future.exception()
            self._reply(
                NoAnswer(number, _cause(error), _what_is_lost(error)) if error else Answer(number, *future.result())
            )


def _leave(folder: str) -> NoReturn:
    """Our process group holds whatever Ray started here."""
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
    raise SystemExit


def main(driver: Channel, address: str, folder: str) -> None:
    events, has_joined = queue.SimpleQueue[_Event](), threading.Event()

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                events.put(driver.receive())
        events.put(None)
        time.sleep(_LEAVE_S if has_joined.is_set() else 0)  # a farewell waits for ever if the head has gone
        _leave(folder)

    threading.Thread(target=listen, daemon=True).start()
    try:
        with joined(address, folder, lambda: driver.send(messages.Admitted())) as look:
            has_joined.set()
            Relay(driver.send, events, look).serve()
    except Exception as error:
        with contextlib.suppress(OSError):
            driver.send(messages.Failed(str(error) if isinstance(error, Refused) else _cause(error)))
    _leave(folder)


if __name__ == "__main__":
    main(Channel(socket.socket(fileno=int(sys.argv[1]))), *sys.argv[2:4])
