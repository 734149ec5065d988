"""A made-up device: this machine's programs, under a root with its own /tmp, /sys and identity."""

import shlex
import shutil
import subprocess
import uuid
from pathlib import Path

import psutil

# Android starts a program by another function than glibc does.
BIONIC = """
extern int __libc_start_main(void *, int, char **, void *, void *, void *, void *);
void __libc_init(long *stack, void *unused, void *main, void **constructors) {
    if (!constructors[2]) __libc_start_main(main, *stack, (char **)stack + 1, 0, 0, 0, stack);
}
"""


class World:
    def __init__(self, root, model="Acme Board"):
        self.root = root
        for name in ("usr", "dev", "proc", "etc", "tmp", "sys"):
            (root / name).mkdir(parents=True)
        for name in ("bin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        self.write("boot_id", f"{uuid.uuid4()}\n")
        self.write("sys/firmware/devicetree/base/model", f"{model}\0")
        self.write("mounts", "")
        self.write("login", "")
        outside = f"""cd {shlex.quote(str(root))}
            for f in usr dev proc etc; do mount --rbind /$f $f; done
            mount --bind boot_id proc/sys/kernel/random/boot_id
            . ./mounts
            exec /usr/sbin/chroot . env -i PATH=/system/bin:/usr/bin sh -c '. /login; eval "$0"' "$1"
        """
        self.write("enter", f'#!/bin/sh\nexec unshare -Urm sh -ec {shlex.quote(outside)} sh "$1"\n', 0o755)

    def write(self, name, text, mode=0o644):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.with_name("new").write_text(text)
        path.with_name("new").chmod(mode)
        path.with_name("new").rename(path)

    def cpu(self, number, name, value):
        self.write(f"sys/devices/system/cpu/cpu{number}/{name}", f"{value}\n")

    def become_android(self):
        """Its shell and tools are the ones that Android has. Its C library is glibc, under Android's names."""
        getprop = "#!/bin/sh\ncase $1 in *model) echo 'Phone 9';; *) echo Acme;; esac\n"
        self.write("system/bin/getprop", getprop, 0o755)
        (self.root / "system/bin/linker64").symlink_to("/lib64/ld-linux-x86-64.so.2")
        (self.root / "system/bin/sh").symlink_to(shutil.which("mksh"))
        for tool in ("cat", "chmod", "mktemp", "rm", "uname"):  # Debian builds it without dd
            (self.root / "system/bin" / tool).symlink_to(shutil.which("toybox"))
        (self.root / "data/local/tmp").mkdir(parents=True)
        (self.root / "tmp").rmdir()
        (libraries := self.root / "system/lib64").mkdir()
        for name, more in (("libc.so", []), ("libm.so", ["-Wl,--no-as-needed", "-lm"])):
            command = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-xc", "-", "-o", libraries / name, *more]
            subprocess.run(command, input=BIONIC, text=True, check=True)
        self.write("login", "export LD_PRELOAD='/system/lib64/libc.so /system/lib64/libm.so'\n")

    def become_busybox(self):
        """As Alpine and Buildroot are: one program for every tool, and no C library but musl."""
        for name in ("bin", "lib"):
            (self.root / "small" / name).mkdir(parents=True)
        shutil.copy("/lib/ld-musl-x86_64.so.1", self.root / "small/lib")
        shutil.copy(shutil.which("busybox"), self.root / "small/bin")
        for tool in ("sh", "env"):  # its shell has the rest built in
            (self.root / "small/bin" / tool).symlink_to("busybox")
        self.write("mounts", "mount --bind small usr\n")

    def files(self):
        return [path for folder in ("tmp", "data/local/tmp") for path in (self.root / folder).glob("**/*")]

    def processes(self, name=None):
        found = []
        for process in psutil.process_iter(["name"]):
            try:
                if Path(f"/proc/{process.pid}/root").samefile(self.root) and name in (None, process.info["name"]):
                    found.append(process)
            except OSError:
                continue
        return found
