import json
import re
import zipfile

import numpy as np
from PIL import Image

from tests import tutorial
from tests.build.conftest import qemu  # noqa: F401


def test_the_tutorial_does_what_it_says(tmp_path, qemu):  # noqa: F811
    folder, printed = tutorial.follow(tmp_path)
    assert [command for command, said in printed.items() if "sharpen.py:" in said] == [
        "farm run src=photo.jpg amount=2 dst=wrong.png"
    ]
    report = json.loads((folder / "farm-out/report.json").read_text())
    assert [(job["check"]["status"], job["check"]["expect"]["status"]) for job in report["jobs"]] == [
        ("passed",) * 2
    ] * 3
    host = report["jobs"][0]
    assert (host["schedule"], sorted(host["earlier"])) == ("tuned", ["bench", "tune"])
    assert all(part in (folder / "farm-out/report.html").read_text() for part in ("<polyline", "<img ", ".whl</a>"))
    assert {package["type"] for package in report["packages"]} == {"pypi", "npm", "oci"}
    with zipfile.ZipFile(next(folder.glob("farm-out/packages/pypi/*.whl"))) as wheel:
        assert not any(b"data:image" in wheel.read(name) for name in wheel.namelist())

    tutorial.save_crops(folder, fresh := tmp_path)
    for path in re.findall(r"\]\((?!https)([^)#]+)", tutorial.PAGE.read_text()):
        assert (tutorial.PAGE.parent / path).is_file()
    for path in fresh.glob("*.jpg"):
        made, kept = (np.asarray(Image.open(each), int) for each in (path, tutorial.PAGE.with_suffix("") / path.name))
        assert np.abs(made - kept).mean() < 1, "Run `python -m tests.tutorial`."
