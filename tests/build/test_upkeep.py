import os
import time


def cache(workspace, *arguments, status=0):
    jobs = workspace.build(*arguments, verb="cache", status=status)
    return {name: job["why"] for name, job in jobs.items()}


def test_trimming_keeps_what_was_used_last_and_touches_nothing_else(workspace):
    (workspace.cache / "toolchain").unlink()  # the other tests' own
    workspace.generator("plain")
    workspace.manifest({"source": "plain.py", "matrix": {"add": [1, 2, 3]}})
    assert set(cache(workspace, ".").values()) == {"it has not been built here before"}
    workspace.build()
    strangers = [
        workspace.cache / name for name in ("trials.sqlite", "notes.txt", "builds/entries/mine", "toolchain/cc")
    ]
    for path in strangers:
        path.write_text("kept")
    for path in workspace.cache.rglob("*"):
        os.utime(path, (time.time() - 10 * 86400,) * 2)
    workspace.build("-g", "plain_add_2")
    workspace.build("-g", "plain_add_3")

    cache(workspace, "--older-than", "5")
    assert workspace.report["freed"] > 0
    assert [why is None for why in cache(workspace, ".").values()] == [False, True, True]
    assert cache(workspace, "-g", "plain_add_2", "--clear")["plain_add_2"]
    assert [why is None for why in cache(workspace, ".").values()] == [False, False, True]

    workspace.build("-g", "plain_add_2")
    cache(workspace)
    most_kb = workspace.report["bytes"] // 1000 - 1
    cache(workspace, "--trim", f"{most_kb}kB")
    assert 4 < workspace.report["bytes"] <= most_kb * 1000 + 4
    assert cache(workspace, ".")["plain_add_2"] is None
    cache(workspace, "--clear")
    assert {path for path in workspace.cache.rglob("*") if path.is_file()} == set(strangers)

    cache(workspace, "--trim", "5", status=2)
    assert "as in 500MB" in workspace.stderr
