"""The wheel holds all of farm, and works away from the checkout."""

import json
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = {"farm": "farm", "compiler": "farm/compiler", "targets": "farm/targets"}


def test_a_wheel_made_from_the_sdist_builds_a_manifest(workspace, tmp_path):
    source = tmp_path / "source"
    for folder in PACKAGES:
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "MANIFEST.in"):
        shutil.copy(ROOT / name, source)
    (source / "compiler/new_package").mkdir()
    (source / "compiler/new_package/table.inc").write_text("1")
    expected = {
        f"{installed}/{path.relative_to(source / folder)}"
        for folder, installed in PACKAGES.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    made = subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], capture_output=True, text=True)
    assert made.returncode == 0, made.stderr
    (wheel,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as contents:
        assert {name for name in contents.namelist() if ".dist-info/" not in name} == expected

    # The new environment borrows this one's dependencies, so nothing is downloaded, but not its editable farm.
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    install = ["--python", home / "bin/python", "install", "--quiet", "--no-index", "--no-deps", "--no-compile", wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    shutil.rmtree(source)

    workspace.generator("plain", then="print(hl.__file__); self.dst.vectorize(x, 16)")
    workspace.write("targets.py", "raise SystemExit('a module of the user, which farm must not import')")
    workspace.manifest("plain", targets=["host", "wasm32-wasi"])
    environment = {"FARM_CACHE": workspace.environment["FARM_CACHE"], "PATH": ""}
    command = [home / "bin/farm", "build", "--json"]
    done = subprocess.run(command, cwd=workspace.folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    jobs = json.loads(done.stdout)["jobs"]
    assert [job["check"]["status"] for job in jobs] == ["passed", "passed"]
    assert all(job["printed"].startswith(str(packages)) for job in jobs)
