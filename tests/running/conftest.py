import json
import subprocess
import sys
from importlib import util
from pathlib import Path

from tests.build.conftest import new_workspace, qemu, workspace  # noqa: F401

PHOTOGRAPH = Path(util.find_spec("sklearn").origin).parent / "datasets" / "images" / "china.jpg"
REPOSITORY = Path(__file__).parents[2]


def farm_run(project, *words, status=0):
    """Gives the job's record, or the message of a mistake on the command line."""
    command = [sys.executable, "-P", "-m", "farm", "run", "--json", *words]
    done = subprocess.run(command, cwd=project.folder, env=project.environment, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    document = json.loads(done.stdout)
    return document["error"] if status == 2 else document["jobs"][0]
