"""Debian for arm64, assembled from its packages and booted in qemu-system-aarch64, with no way out of this machine."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.devices.ssh_server import SshUser, free_port, new_key

_PACKAGES = ("busybox-static", "dash", "coreutils", "openssh-server", "python3", "python3-pip", "libstdc++6")
_MODULES = ("virtio_ring", "virtio", "virtio_mmio", "failover", "net_failover", "virtio_net")
_BOOT_S = 300
_INIT = """\
#!/bin/busybox sh
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
for kind in proc:proc sysfs:sys devtmpfs:dev tmpfs:tmp; do busybox mount -t ${kind%:*} none /${kind#*:}; done
for module in /modules/*; do busybox insmod $module; done
busybox ifconfig eth0 10.0.2.15 up
exec /usr/sbin/sshd -D -e -f /etc/sshd
"""


def _run(*command: object, **options: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def _download(folder: Path) -> list[Path]:
    """From this machine's own apt sources, with a state of its own, so that nothing is installed here."""
    for name in ("lists/partial", "archives/partial"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "status").touch()
    settings = {"APT::Architecture": "arm64", "APT::Architectures": "arm64", "Debug::NoLocking": 1}
    settings |= {"Dir::State": folder, "Dir::State::status": folder / "status", "Dir::Cache": folder}
    options = [f"-o{key}={value}" for key, value in settings.items()]
    _run("apt-get", *options, "-qq", "update")
    _run("apt-get", *options, "-qq", "install", "--download-only", "--no-install-recommends", *_PACKAGES)
    kernel = _run("apt-cache", *options, "depends", "linux-image-cloud-arm64").split("Depends:")[1].split()[0]
    _run("apt-get", *options, "-qq", "download", kernel, cwd=folder / "archives")
    return sorted((folder / "archives").glob("*.deb"))


def _archive(root: Path, image: Path) -> None:
    names = "".join(f"{path.relative_to(root)}\0" for path in sorted(root.rglob("*")))
    _run("cpio", "--quiet", "--null", "--owner=0:0", "-H", "newc", "-o", "-O", image, input=names, cwd=root)


def prepare(folder: Path) -> None:
    """Makes `kernel` and `image`, unless they are there."""
    if (folder / "image").exists():
        return
    shutil.rmtree(root := folder / "root", ignore_errors=True)
    for package in _download(folder / "apt"):
        _run("dpkg-deb", "--extract", package, root)
    shutil.copy(next(root.glob("boot/vmlinuz*")), folder / "kernel")
    for name in ("modules", "proc", "sys", "dev", "tmp", "root", "run/sshd"):
        (root / name).mkdir(parents=True, exist_ok=True)
    for at, name in enumerate(_MODULES):
        for module in root.glob(f"**/kernel/**/{name}.ko*"):
            shutil.copy(module, root / f"modules/{at}-{module.name}")
    for name in ("boot", "lib/modules", "usr/lib/modules", "usr/share/doc", "usr/share/locale", "usr/share/man"):
        shutil.rmtree(root / name, ignore_errors=True)
    version = next(root.glob("usr/bin/python3.*")).name.removeprefix("python")
    wheel = ("--platform=manylinux_2_28_aarch64", f"--python-version={version}", "--only-binary=:all:")
    _run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        *wheel,
        "--target",
        root / "usr/lib/python3/dist-packages",
        "numpy",
    )
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/dash\nsshd:x:1:1::/run/sshd:/bin/false\n")
    (root / "init").write_text(_INIT)
    (root / "init").chmod(0o755)
    _archive(root, folder / "partial")
    (folder / "partial").rename(folder / "image")
    shutil.rmtree(root)


@contextmanager
def booted(folder: Path, scratch: Path, user: SshUser) -> Iterator[int]:
    """Gives the port of its sshd, which admits the user as root."""
    (keys := scratch / "keys/etc").mkdir(parents=True)
    user.trust(port := free_port(), new_key(keys / "host"))
    (keys / "authorized").write_text(user.public_key)
    (keys / "sshd").write_text("HostKey /etc/host\nAuthorizedKeysFile /etc/authorized\nStrictModes no\n")
    _archive(keys.parent, scratch / "keys.cpio")
    (scratch / "image").write_bytes((folder / "image").read_bytes() + (scratch / "keys.cpio").read_bytes())
    command = [
        *("qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a76", "-smp", "2", "-m", "3G", "-nodefaults"),
        *("-display", "none", "-serial", f"file:{scratch}/console", "-no-reboot"),
        *("-kernel", folder / "kernel", "-initrd", scratch / "image", "-append", "console=ttyAMA0 quiet panic=-1"),
        *("-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"),
        *("-device", "virtio-net-device,netdev=net"),
    ]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as machine:
        try:
            deadline, console = time.monotonic() + _BOOT_S, scratch / "console"
            while "listening" not in (said := console.read_text(errors="replace") if os.path.exists(console) else ""):
                if machine.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"The system did not boot:\n{said[-2000:]}")
                time.sleep(0.2)
            yield port
        finally:
            machine.terminate()
