"""A real sshd on loopback, and an `ssh` that has settings of its own."""

from __future__ import annotations

import os
import shlex
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def new_key(path: Path) -> str:
    """Gives the public half."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()


class SshUser:
    """With `environment`, the `ssh` on PATH reads this folder in place of ~/.ssh."""

    def __init__(self, folder: Path) -> None:
        (folder / "bin").mkdir(parents=True)
        self.folder, self.public_key = folder, new_key(folder / "id")
        settings = f"IdentityFile {folder}/id\nIdentitiesOnly yes\nUserKnownHostsFile {folder}/known_hosts\n"
        (folder / "config").write_text(f"{settings}BatchMode yes\n")
        real = shlex.join([shutil.which("ssh") or "ssh", "-F", f"{folder}/config"])
        (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {real} "$@"\n')
        (folder / "bin/ssh").chmod(0o755)
        self.environment = {"PATH": f"{folder}/bin:{os.environ['PATH']}"}

    def trust(self, port: int, host_key: str) -> None:
        with (self.folder / "known_hosts").open("a") as known:
            known.write(f"[127.0.0.1]:{port} {host_key}")


@contextmanager
def ssh_server(folder: Path, user: SshUser, settings: str = "") -> Iterator[str]:
    """Gives its URL. It logs to `log` in the folder."""
    folder.mkdir(parents=True)
    user.trust(port := free_port(), new_key(folder / "host"))
    (folder / "authorized").write_text(user.public_key)
    (folder / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/authorized\n"
        f"PidFile none\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n{settings}\n"
    )
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(0o755, exist_ok=True)  # its service would
    assert SSHD
    with subprocess.Popen([SSHD, "-D", "-f", folder / "config", "-E", folder / "log"]) as server:
        try:
            while "listening" not in ((folder / "log").read_text() if (folder / "log").exists() else ""):
                assert server.poll() is None, "sshd did not start"
                time.sleep(0.02)
            yield f"ssh://127.0.0.1:{port}"
        finally:
            server.terminate()
