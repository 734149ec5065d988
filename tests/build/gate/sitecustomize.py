"""On PYTHONPATH, this makes each build and each trial in a sandbox call at a test's gate before it starts."""

import os
import resource
import socket
import sys


def call_at_gate(event, arguments):
    if (
        event == "resource.setrlimit"
        and arguments[0] == resource.RLIMIT_DATA
        and "farm.build.worker.loaded_job" in sys.modules
        and type(sys._getframe(2).f_locals["function"].args[1].task).__name__ in ("BuildTask", "Compile", "Time")
    ):
        with socket.socket(socket.AF_UNIX) as connection:
            if connection.connect_ex(f"\0{os.environ['GATE']}") == 0:
                connection.send(str(os.getpid()).encode())
                connection.recv(1)


if "farm.build.executors.warm" in sys.orig_argv and ("RAY_RAYLET_PID" in os.environ or "GATE_LOCALLY" in os.environ):
    sys.addaudithook(call_at_gate)
