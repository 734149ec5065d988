"""The side of a cluster build that runs in a node's worker process."""

from __future__ import annotations

from collections.abc import Mapping

from farm.build.job import Job, Outcome, Task
from farm.build.sandbox import Sandbox
from farm.build.toolchain import toolchain

# A worker process serves many jobs, one at a time. Its sandbox ends when it does.
_sandbox: Sandbox | None = None


def run_on_node(task: Task, job: Job, drivers_toolchain: Mapping[str, str], environment: Mapping[str, str]) -> Outcome:
    global _sandbox
    own = toolchain()
    if differences := [
        f"{part} is {own.get(part, 'missing')} there and {version} here"
        for part, version in drivers_toolchain.items()
        if own.get(part) != version
    ]:
        return Outcome(error=f"the node would build other bytes: {'; '.join(differences)}. Install the same on both.")
    if _sandbox is None or not _sandbox.alive:
        _sandbox = Sandbox(environment)
    return _sandbox.run(task, job)
