import json
import signal
import subprocess
import sys
from itertools import takewhile


def test_each_save_is_built_and_a_mistake_does_not_end_the_watch(workspace):
    workspace.write("amount.py", "N = 1")
    workspace.generator("imports", "N", "from amount import N")
    workspace.generator("plain")
    workspace.manifest("imports", "plain")
    command = [sys.executable, "-m", "farm", "build", "--watch", "--why"]
    with subprocess.Popen(
        command, cwd=workspace.folder, env=workspace.environment, stderr=subprocess.PIPE, text=True
    ) as watcher:

        def next_build():
            said = "".join(takewhile(lambda line: not line.startswith("Watching"), watcher.stderr))
            jobs = json.loads((workspace.folder / "farm-out/report.json").read_text())["jobs"]
            return said, [job["status"] for job in jobs]

        try:
            assert next_build()[1] == ["built", "built"]
            workspace.write("amount.py", "N = ")
            assert next_build()[1] == ["failed", "cached"]
            workspace.write("amount.py", "N = 2")
            said, statuses = next_build()
            assert statuses == ["built", "cached"] and "amount.py changed" in said
            workspace.manifest("imports", "plain", "later")
            assert "there is no file `later.py`" in next_build()[0]
            workspace.generator("later")
            assert next_build()[1] == ["cached", "cached", "built"]
        finally:
            watcher.send_signal(signal.SIGTERM)
            watcher.communicate()
    assert watcher.returncode == 130
