"""The work that crosses to another process: a frozen request goes there, and a frozen result comes back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Generic, Literal, Protocol, TypeVar

from farm.build.blobs import Blobs
from farm.build.job import FrozenJob

if TYPE_CHECKING:
    from farm.build.worker.loaded_job import LoadedJob

Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)


class SandboxCall(Protocol[Result_co]):
    """Anything that a sandbox can run."""

    @property
    def modules(self) -> tuple[str, ...]:
        """The sandbox imports these before it forks, so that only its first such call waits for them."""

    def __call__(self) -> Result_co: ...


class Task(Protocol[Result_co]):
    """Something to do with a job's pipeline, such as to build it or to time it. It may have `modules` too."""

    def perform(self, job: LoadedJob) -> Result_co: ...


@dataclass(frozen=True)
class OpenJob:
    """Does no more than every task does first."""

    def perform(self, job: LoadedJob) -> None:
        return None


@dataclass(frozen=True)
class WithBlob(Generic[Result_co]):
    """A result with data that only later tasks need. They list its digest among their job's `blobs`."""

    value: Result_co
    sha256: str
    contents: bytes  # which the executor takes out


@dataclass(frozen=True)
class TaskCall(Generic[Result]):
    """A task with all the data that it needs."""

    task: Task[Result]
    job: FrozenJob
    blobs: Mapping[str, bytes]

    @property
    def modules(self) -> tuple[str, ...]:
        return ("farm.build.worker.compiling", *getattr(self.task, "modules", ()))

    def __call__(self) -> Result:
        from farm.build.worker.loaded_job import LoadedJob

        return self.task.perform(LoadedJob(self.job, self.blobs))


@dataclass(frozen=True)
class Outcome(Generic[Result_co]):
    """How a call ended. It has either a result or an error."""

    result: Result_co | None = None
    error: str | None = None
    printed: str = ""
    node: str = ""
    # Where the error is not the call's own: its process or node was `lost`, it is `unplaced` as no node can take it,
    # or it has `no blob` since the node that held one has gone.
    fault: Literal["lost", "unplaced", "no blob"] | None = None
    attempts: int = 1
    seconds: float = 0.0  # of its last attempt
    ended: float = 0.0  # by `time.perf_counter`, if it ran


def brought_home(outcome: Outcome[Result], blobs: Blobs) -> Outcome[Result]:
    """Moves the contents of a WithBlob to this machine's blobs."""
    if not isinstance(result := outcome.result, WithBlob):
        return outcome
    blobs.hold(result.sha256, result.contents)
    return replace(outcome, result=replace(result, contents=b""))


def with_printed(error: str, printed: str) -> str:
    return f"{error}\nIt printed:\n{printed}" if printed else error
