"""Opens the session in which a library is measured, or says why this machine cannot."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

from farm.compiler.errors import HalideError
from farm.execute.pipeline import ScheduledPipeline
from farm.plugins.contracts import Artifact, RunError, Session, SessionRunner
from farm.plugins.discovery import runner_for


class Unmeasurable(HalideError):
    """Nothing is wrong with the pipeline, but this machine cannot give the figure."""


def ready_runner(pipeline: ScheduledPipeline, emulated: bool = False) -> SessionRunner:
    if (runner := runner_for(pipeline.target, emulated)) is None:
        raise Unmeasurable(f"nothing on this machine can run {pipeline.options.target_name}")
    if missing := runner.missing(pipeline.target):
        raise Unmeasurable(missing)
    return runner


@contextmanager
def session_on(
    pipeline: ScheduledPipeline, artifacts: tuple[Artifact, ...] = (), emulated: bool = False
) -> Iterator[Session]:
    """Builds the pipeline, unless it is given the artifacts. A call that fails in the block raises HalideError."""
    try:
        session = ready_runner(pipeline, emulated).open_session(pipeline.build(artifacts))
    except RunError as error:
        raise Unmeasurable(str(error)) from None
    try:
        with closing(session):
            yield session
    except RunError as error:
        raise HalideError(f"the pipeline did not run: {error}") from None
