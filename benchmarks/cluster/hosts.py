"""Several hosts on one Linux machine, each in namespaces of its own, joined by a bridge that leads nowhere.

A host sees the installed programs, read-only, and no file that another can write. It needs `unshare` and `ip`.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).parents[2]
DOMAIN = "example.com"
_SUBNET, _NAMES = "192.0.2", ("head", "driver", *(f"worker{number}" for number in range(1, 9)))
_PIPES: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
_PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"


def _address(name: str) -> str:
    return f"{_SUBNET}.{10 + _NAMES.index(name)}"


def _started(command: Sequence[str], script: str) -> subprocess.Popen[str]:
    """The shell runs the script, and then lasts until its input closes, as it does however we end."""
    whole = f"set -e\n{script}\necho ready\ncat"
    process = subprocess.Popen([*command, "sh", "-c", whole], env={"PATH": _PATH}, **_PIPES)
    assert process.stdout is not None
    if process.stdout.readline() != "ready\n":
        raise OSError(f"cannot make namespaces: {process.communicate()[1]}")
    return process


def _file_system(own: Sequence[Path]) -> str:
    installed = [ROOT, Path(sys.prefix), Path(sys.base_prefix)]
    kept = [(shlex.quote(str(path.resolve())), path in own) for path in (*installed, *own)]
    names = "".join(f"{_address(name)} {name}.{DOMAIN} {name}\n" for name in _NAMES)
    lines = ["mount -t tmpfs stage /mnt"]
    lines += [f"mkdir /mnt/{at}; mount --bind {path} /mnt/{at}" for at, (path, _) in enumerate(kept)]
    lines += [f"mount -t tmpfs -o size=500m disk {each}" for each in {"/tmp", tempfile.gettempdir()}]
    lines += ["mount -t tmpfs memory /dev/shm", "mkdir /tmp/home"]
    for at, (path, is_own) in enumerate(kept):
        lines.append(f"mkdir -p {path}; mount --bind {'' if is_own else '-o ro'} /mnt/{at} {path}")
    lines += [f"printf '127.0.0.1 localhost\\n{names}' > /mnt/hosts; mount --bind /mnt/hosts /etc/hosts"]
    lines += ["echo nameserver 127.0.0.1 > /mnt/resolver; mount --bind /mnt/resolver /etc/resolv.conf"]
    return "\n".join([*lines, "umount --lazy /mnt", "mount -o remount,bind,ro /"])


class Host:
    def __init__(self, network: Network, name: str, own: Sequence[Path]) -> None:
        self.name, self.address, self._network = name, _address(name), network
        self.environment = {"PATH": _PATH, "HOME": "/tmp/home", "LANG": "C.UTF-8"}
        apart = ["unshare", "--net", "--mount", "--pid", "--ipc", "--uts", "--fork", "--kill-child", "--mount-proc"]
        self._process = _started([*network.entry, *apart], f"hostname {name}\n{_file_system(own)}")
        (self.init,) = psutil.Process(self._process.pid).children()
        peer = f"name eth0 address 02:00:00:00:00:{_NAMES.index(name):02}"  # others may remember it by an earlier host
        network.run(f"ip link add {name} master bridge up type veth peer {peer} netns {self.init.pid}")
        self.run(
            f"ip link set lo up; ip address add {self.address}/24 dev eth0; ip link set eth0 up; "
            f"ip route add default via {_SUBNET}.1"  # which forwards nothing, and counts it
        )

    def start(self, script: str, environment: Mapping[str, str] | None = None, **options: Any) -> psutil.Popen:
        entry = ["nsenter", f"--target={self.init.pid}", "--preserve-credentials", "-U", "-n", "-m", "-p", "-i", "-u"]
        command = [*entry, "bash", "-ec", f"cd\n{script}"]
        return psutil.Popen(command, env={**self.environment, **(environment or {})}, text=True, **options)

    def run(self, script: str, environment: Mapping[str, str] | None = None) -> str:
        """Gives what it printed. That goes by a file, which the daemons that it starts may keep open."""
        with tempfile.TemporaryFile("w+") as printed:
            status = self.start(script, environment, stdin=subprocess.DEVNULL, stdout=printed, stderr=printed).wait()
            printed.seek(0)
            if status:
                raise RuntimeError(f"on {self.name}, `{script}` gave status {status}:\n{printed.read()}")
            return printed.read()

    def processes(self) -> list[psutil.Process]:
        found, own = [], os.readlink(f"/proc/{self.init.pid}/ns/pid")
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                found += [process] * (os.readlink(f"/proc/{process.pid}/ns/pid") == own)
        return found

    def unplug(self) -> None:
        """Its packets vanish, and neither end is told."""
        self._network.run(f"ip link set {self.name} nomaster")

    def close(self) -> None:
        """As a power cut would: every process ends at once."""
        if self._process.returncode is None:
            self._network.run(f"ip link delete {self.name}")
            self.init.kill()
            self._process.communicate()


class Network:
    def __init__(self) -> None:
        script = (
            "echo 0 > /proc/sys/net/ipv4/ip_forward\n"
            f"ip link add bridge up type bridge; ip address add {_SUBNET}.1/24 dev bridge"
        )
        self._process = _started(["unshare", "--map-root-user", "--net"], script)
        self.entry = ["nsenter", f"--target={self._process.pid}", "--preserve-credentials", "-U", "-n"]
        self._hosts: list[Host] = []

    def host(self, name: str, own: Sequence[Path] = ()) -> Host:
        """`own` are folders of this machine that it may write."""
        self._hosts.append(Host(self, name, own))
        return self._hosts[-1]

    def run(self, script: str) -> None:
        subprocess.run([*self.entry, "sh", "-ec", script], env={"PATH": _PATH}, check=True)

    def packets_for_elsewhere(self) -> int:
        """How many the hosts have sent to addresses beyond the bridge, which it dropped."""
        lines = Path(f"/proc/{self._process.pid}/net/snmp").read_text().splitlines()
        return int(dict(zip(lines[0].split(), lines[1].split(), strict=True))["InAddrErrors"])

    def close(self) -> None:
        for host in self._hosts:
            host.close()
        self._process.communicate()
