"""A stand-in for a phone's adbd, which the real adb reaches over TCP. It serves only `shell,v2`."""

import contextlib
import os
import signal
import socket
import struct
import subprocess
import threading

BANNER = b"device::ro.product.name=phone;ro.product.model=Phone_9;features=shell_v2"
STDIN, STDOUT, STDERR, EXIT, CLOSE_STDIN = range(5)


class StandInPhone:
    def __init__(self, world, is_authorised=True):
        self._world, self._is_authorised = world, is_authorised
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sending, self._connection, self._shells = threading.Lock(), None, {}
        self.serial = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.shells_opened = self.bytes_received = 0
        threading.Thread(target=self._serve, daemon=True).start()

    def unplug(self):
        for each in filter(None, (self._listener, self._connection)):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def send(self, command, first, second, data=b""):
        word = int.from_bytes(command, "little")
        with self._sending, contextlib.suppress(OSError):
            self._connection.sendall(
                struct.pack("<6I", word, first, second, len(data), sum(data), ~word % 2**32) + data
            )

    def _serve(self):
        with self._listener, contextlib.suppress(OSError):
            self._connection = self._listener.accept()[0]
            self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._connection, self._connection.makefile("rb") as stream:
                while len(head := stream.read(24)) == 24:
                    command, theirs, ours, size = struct.unpack_from("<4s3I", head)
                    self._obey(command, theirs, ours, stream.read(size))
        for shell in self._shells.values():
            shell.hang_up()

    def _obey(self, command, theirs, ours, data):
        if command in (b"CNXN", b"AUTH") and not self._is_authorised:
            if command == b"CNXN" or theirs == 2:  # a signature gets another challenge, and a public key no answer
                self.send(b"AUTH", 1, 0, os.urandom(20))
        elif command == b"CNXN":
            self.send(b"CNXN", 0x01000001, 1 << 20, BANNER)
        elif command == b"OPEN":
            options, _, text = data.rstrip(b"\0").decode().partition(":")
            assert {"shell", "v2", "raw"} <= set(options.split(",")), options
            self.shells_opened += 1
            self.send(b"OKAY", self.shells_opened, theirs)
            self._shells[self.shells_opened] = _Shell(
                self, self.shells_opened, theirs, [self._world.root / "enter", text]
            )
        elif command == b"WRTE":
            self.bytes_received += len(data)
            self._shells[ours].receive(data)
            self.send(b"OKAY", ours, theirs)
        elif command == b"OKAY":
            self._shells[ours].may_send.release()
        elif command == b"CLSE" and ours in self._shells:
            self._shells[ours].hang_up()


class _Shell:
    def __init__(self, phone, ours, theirs, command):
        self._phone, self._ids, self._pending = phone, (ours, theirs), b""
        self.may_send = threading.Semaphore()
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        threading.Thread(target=self._run, daemon=True).start()

    def receive(self, data):
        self._pending += data
        while len(self._pending) >= 5 and len(self._pending) >= (
            end := 5 + struct.unpack_from("<I", self._pending, 1)[0]
        ):
            kind, payload, self._pending = self._pending[0], self._pending[5:end], self._pending[end:]
            with contextlib.suppress(OSError, ValueError):
                self._process.stdin.write(payload)
                self._process.stdin.close() if kind == CLOSE_STDIN else self._process.stdin.flush()

    def hang_up(self):
        self._process.send_signal(signal.SIGHUP)
        self.may_send.release(1 << 20)
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def _packet(self, kind, payload):
        self.may_send.acquire()
        self._phone.send(b"WRTE", *self._ids, struct.pack("<BI", kind, len(payload)) + payload)

    def _pass_on(self, kind, pipe):
        with pipe:
            while piece := pipe.read1(1 << 16):
                self._packet(kind, piece)

    def _run(self):
        (errors := threading.Thread(target=self._pass_on, args=(STDERR, self._process.stderr))).start()
        self._pass_on(STDOUT, self._process.stdout)
        errors.join()
        self._packet(EXIT, bytes([self._process.wait() % 256]))
        self._phone.send(b"CLSE", *self._ids)
