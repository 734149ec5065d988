import os
import shutil
import subprocess
import time
from contextlib import ExitStack

import psutil
import pytest

from benchmarks.devices.ssh_server import SSHD, SshUser, free_port, ssh_server
from tests.build.conftest import new_workspace, workspace  # noqa: F401
from tests.devices.adb_device import StandInPhone
from tests.devices.world import World


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


@pytest.fixture
def user(tmp_path, need, monkeypatch, workspace):  # noqa: F811
    need(SSHD and shutil.which("ssh"), "openssh-server and openssh-client")
    made = SshUser(tmp_path / "user")
    workspace.environment |= made.environment
    monkeypatch.setenv("PATH", made.environment["PATH"])
    return made


@pytest.fixture
def new_board(tmp_path, user):
    """Gives a World behind a real sshd, with its `url` and that server's `folder`."""

    def new(name="board", model="Acme Board"):
        world = World(tmp_path / name, model)
        world.folder = tmp_path / f"{name}-sshd"
        settings = f'ForceCommand {world.root}/enter "$SSH_ORIGINAL_COMMAND"'
        world.url = servers.enter_context(ssh_server(world.folder, user, settings))
        return world

    with ExitStack() as servers:
        yield new


@pytest.fixture
def board(new_board):
    return new_board()


@pytest.fixture
def new_phone(tmp_path, need, workspace):  # noqa: F811
    """Plugs a stand-in into an adb server of our own, which looks for no others."""
    need(all(map(shutil.which, ("adb", "gcc", "mksh", "toybox"))), "adb, gcc, mksh and toybox")
    quiet = {"ADB_MDNS": "0", "ADB_USB": "0", "ADB_EMU": "0", "ADB_LOCAL_TRANSPORT_MAX_PORT": "5554"}
    variables = {"ANDROID_ADB_SERVER_PORT": str(free_port()), **quiet}
    workspace.environment |= variables
    environment = os.environ | variables | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}

    def adb(*words):
        return subprocess.run(["adb", *words], env=environment, capture_output=True, text=True, check=True).stdout

    def new(name="phone", is_authorised=True):
        (world := World(tmp_path / name)).become_android()
        world.adbd = StandInPhone(world, is_authorised)
        cleanup.callback(world.adbd.unplug)
        cleanup.enter_context(subprocess.Popen(["adb", "connect", world.adbd.serial], env=environment))
        until(lambda: f"{world.adbd.serial}\t{'device' if is_authorised else 'unauthorized'}" in adb("devices"))
        return world

    with ExitStack() as cleanup:
        server = cleanup.enter_context(subprocess.Popen(["adb", "nodaemon", "server"], env=environment))
        cleanup.callback(server.terminate)
        until(lambda: any(each.status == "LISTEN" for each in psutil.Process(server.pid).net_connections()))
        yield new
