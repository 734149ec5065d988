"""The process that holds a device's link, and lends it to one task at a time. It ends when none is left."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path

from farm.plugins.runners.devices.link import Link
from farm.plugins.runners.devices.service import Service


def serve(listener: socket.socket, url: str, linger_s: float) -> None:
    """The first client is already waiting. It lingers that long for another."""
    path, clients, last_used = Path(listener.getsockname()), list[socket.socket](), time.monotonic()
    link = Link(url, str(path.parent))
    listener.settimeout(0.05)
    try:
        while True:
            with contextlib.suppress(TimeoutError):
                clients.append(listener.accept()[0])
                service = Service(link, Connection(os.dup(clients[-1].fileno())))
                threading.Thread(target=service.serve, daemon=True).start()
            # It goes by the sockets, since a thread may be stuck in a login that its client has given up on.
            if clients := list(filter(_is_open, clients)):
                last_used = time.monotonic()
            elif time.monotonic() >= last_used + linger_s:
                return
    finally:
        path.unlink(missing_ok=True)
        listener.close()
        if link.agent:
            link.agent.close()
        with contextlib.suppress(OSError):
            path.parent.rmdir()


def _is_open(client: socket.socket) -> bool:
    try:
        return bool(client.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
    except OSError as error:
        return isinstance(error, BlockingIOError)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the driver, which then hangs up
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    if (linger_s := float(sys.argv[3])) and os.fork():  # Ray kills a worker's children when it retires the worker
        os._exit(0)
    serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2], linger_s)
    os._exit(0)
