"""Reaches a device by the user's own `ssh`, with their keys, known hosts and settings."""

from __future__ import annotations

import re
import shlex
import shutil
from collections.abc import Sequence

from farm.plugins.remote import DeviceError
from farm.plugins.runners.devices.runner import DeviceRunner

# A ProxyCommand puts the user and host in a shell's command, so they may hold nothing that a shell would act on.
_ADDRESS = re.compile(r"(?:(\w[\w.@+-]*)@)?(?:(\w[\w.+-]*)|\[([\w:.%]+)\])(?::(\d{1,5}))?")
# Settings that are meant for a login. scp turns the same ones off.
_OPTIONS = ("-T", "-x", "-a", "-oClearAllForwardings=yes", "-oRemoteCommand=none", "-oPermitLocalCommand=no")


def _destination(address: str) -> list[str]:
    if not (found := _ADDRESS.fullmatch(address)) or int(found[4] or 22) not in range(1, 65536):
        if ":" in address.rpartition("@")[0]:
            raise DeviceError("a device's URL cannot hold a password. Use a key, or let ssh ask for it.")
        raise DeviceError(f"`ssh://{address}` is not a device. Write ssh://[USER@]HOST[:PORT].")
    user, name, numbers, port = found.groups()
    return [*(("-p", port) if port else ()), *(("-l", user) if user else ()), name or numbers]


class Ssh:
    def addresses(self, address: str) -> Sequence[str]:
        _destination(address)
        if not shutil.which("ssh"):
            raise DeviceError(f"the device ssh://{address} needs ssh: sudo apt-get install openssh-client")
        return [address]

    def shell(self, address: str) -> Sequence[str]:
        return ("ssh", *_OPTIONS, *_destination(address), "sh")

    def fix(self, address: str, said: str) -> str:
        words = shlex.join(_destination(address))
        if "IDENTIFICATION HAS CHANGED" in said:
            return f"Its host key has changed. Run `ssh {words}`, and read what that says."
        if "Host key verification failed" in said:
            return f"Run `ssh {words}` once, to check its host key and accept it."
        if "Permission denied" in said:
            return f"It does not accept your key. Add that with `ssh-copy-id {words}`, or start your ssh-agent."
        return f"Check that it is on, and that `ssh {words}` gives a shell."


runner = DeviceRunner("ssh", Ssh())
