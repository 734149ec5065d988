"""What users stored with a release opens whole. Each folder here is a project as one release left it."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from farm.measure.changes import read_benchmarks
from farm.tune.trials import TrialStore
from tests.build.conftest import new_workspace, qemu, workspace  # noqa: F401

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/pipeline.yaml"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def test_it_builds_with_its_tuned_schedules_over_its_old_report(release, workspace, qemu):  # noqa: F811
    shutil.copytree(release, workspace.folder, dirs_exist_ok=True)
    jobs = workspace.build("-o", ".")
    earlier = json.loads((release / "report.json").read_text())["jobs"]
    assert len(jobs) == len(earlier) > 0
    for old in earlier:
        job = jobs[old["name"], old["target"]]
        assert (job["schedule"], job["check"]["status"], job["warnings"]) == ("tuned", "passed", [])
        assert job["stages"] == old["stages"]
    assert (workspace.folder / "farm.lock").read_bytes() == (release / "farm.lock").read_bytes()


def test_its_report_can_be_compared_with(release):
    assert len(read_benchmarks(release / "report.json")) == len(
        json.loads((release / "report.json").read_text())["jobs"]
    )


def test_every_trial_is_read(release, tmp_path):
    path = Path(shutil.copy(release / "trials.sqlite", tmp_path))
    with contextlib.closing(sqlite3.connect(path)) as database:
        counts = dict(database.execute("SELECT context, count(*) FROM trials GROUP BY context"))
    assert counts
    for context, count in counts.items():
        assert len(TrialStore(path, context).trials) == count
