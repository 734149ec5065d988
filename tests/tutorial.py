"""Follows docs/tutorial.md from its own text. Run as `python -m tests.tutorial`, it makes the page's pictures again.

An `sh` block is run, and a `text` block must be part of what the last one printed. Any other block begins with the name
of a file, and is that file or a `diff` of it.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.browser import CHROMIUM_FLAGS

PAGE = Path(__file__).parents[1] / "docs/tutorial.md"
CROP = (90, 30, 390, 230)


def follow(folder, after=lambda command, folder: None):
    """Gives the folder that it ends in, and what each command printed. Only the waits are shortened."""
    printed, last = {}, ""
    for kind, text in re.findall(r"^```(\w+)\n(.*?)^```$", PAGE.read_text(), re.M | re.S):
        if kind == "text":
            assert " ".join(text.split()) in " ".join(last.split()), f"The page says:\n{text}It printed:\n{last}"
        elif kind == "sh":
            for command in text.splitlines():
                if command.startswith("cd "):
                    folder /= command[3:]
                else:
                    printed[command] = last = run(command, folder)
                    after(command, folder)
        else:
            name, _, body = text.partition("\n")
            path = folder / name.removeprefix("# ")
            if kind == "diff":
                old, new = ("".join(re.findall(rf"^[{sign}](.*\n)", body, re.M)) for sign in "-+")
                assert old in path.read_text()
                text = path.read_text().replace(old, new)
            path.write_text(text)
    return folder, printed


def run(command, folder):
    quick = re.sub(r"--budget \d+", "--budget 1", command).replace("farm bench", "farm bench --seconds 0.1")
    environment = {
        name: value for name, value in os.environ.items() if name not in ("RAY_ADDRESS", "FARM_SHARED_CACHE")
    }
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(quick, shell=True, cwd=folder, env=environment, text=True, timeout=300, **pipes)
    assert done.returncode == 0, f"{command}\n{done.stdout}"
    return done.stdout


def save_crops(folder, into):
    for name in ("photo.jpg", "wrong.png", "sharp.png", "blur.png"):
        Image.open(folder / name).crop(CROP).save(into / f"{Path(name).stem}.jpg", quality=88, subsampling=0)


def save_report(folder, into):
    shot = folder.parent / "report.png"
    options = [f"--user-data-dir={folder.parent / 'browser'}", "--window-size=1040,1500", f"--screenshot={shot}"]
    address = (folder / "farm-out/report.html").as_uri()
    subprocess.run(["chromium", *CHROMIUM_FLAGS, *options, address], capture_output=True, check=True, timeout=120)
    # The first job, and not the timeline below, which names this machine.
    Image.open(shot).convert("RGB").crop((0, 0, 1025, 1310)).save(into / "report.jpg", quality=75)


if __name__ == "__main__":
    pictures = PAGE.with_suffix("")
    pictures.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        project, _ = follow(Path(scratch), lambda command, at: command == "farm build" and save_report(at, pictures))
        save_crops(project, pictures)
