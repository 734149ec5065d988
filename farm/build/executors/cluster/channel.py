"""Messages over a socket. An answer's bytes follow its message, so that they are copied as little as may be."""

from __future__ import annotations

import pickle
import socket
import struct
from typing import Any

from farm.build.executors.cluster.messages import Answer

_SIZES = struct.Struct("<2Q")
_BUFFER_BYTES = 4 << 20


class Channel:
    """One thread may send while another receives."""

    def __init__(self, end: socket.socket) -> None:
        self._socket, self._buffer = end, memoryview(b"")
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: object) -> None:
        answer = message.answer if isinstance(message, Answer) else b""
        pickled = pickle.dumps(message._replace(answer=b"") if isinstance(message, Answer) else message)
        self._socket.sendall(_SIZES.pack(len(pickled), len(answer)) + pickled)
        if answer:
            self._socket.sendall(answer)

    def receive(self) -> Any:
        """An Answer's bytes last until the next call. Raises EOFError if the other end has closed."""
        message_bytes, answer_bytes = _SIZES.unpack(self._read(_SIZES.size))
        body = self._read(message_bytes + answer_bytes)
        message = pickle.loads(body[:message_bytes])
        return message._replace(answer=body[message_bytes:]) if answer_bytes else message

    def _read(self, size: int) -> memoryview:
        if size > len(self._buffer):
            self._buffer = memoryview(bytearray(max(size, _BUFFER_BYTES)))
        left = self._buffer[:size]
        while left:
            if not (count := self._socket.recv_into(left, 0, socket.MSG_WAITALL)):
                raise EOFError
            left = left[count:]
        return self._buffer[:size]

    def close(self) -> None:
        self._socket.close()
