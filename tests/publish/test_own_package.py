"""Kernels in a user's own wheel. The recipes are taken from the docs."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest

from farm.project import UsageError
from farm.publish.module import write_module
from tests.publish.conftest import EXAMPLES, run

DOCS = (EXAMPLES.parent / "docs/wheels.md").read_text()
LINUX = "py3-none-manylinux_2_17_x86_64.whl"
USE = "import mylib, numpy; print(mylib.negate(numpy.ones((3, 2, 2), 'f')).sum())"


def recipe(language):
    return re.search(f"```{language}\n(.*?)```", DOCS, re.DOTALL)[1]


def library(folder, backend="hatchling.build"):
    (folder / "src/mylib").mkdir(parents=True)
    (folder / "src/mylib/__init__.py").write_text("from mylib._kernels import negate\n")
    shutil.copy(Path(__file__).with_name("kernels.py"), folder)
    targets = "[x86-64-linux, arm-64-osx, wasm-32-wasmrt]"
    (folder / "pipeline.yaml").write_text(
        f"targets: {targets}\ngenerators: [{{source: kernels.py, generator: negate}}]"
    )
    (folder / "pyproject.toml").write_text(recipe("toml").replace("hatchling.build", backend))
    return folder


def build(folder, step="wheel", **variables):
    """Calls the back end as pip does, without pip's start-up. Gives the file, or what was said if it fails."""
    backend = re.search('build-backend = "(.*)"', (folder / "pyproject.toml").read_text())[1]
    command = [sys.executable, "-P", "-c", f"import {backend} as b; print(b.build_{step}('dist'))"]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    return done.stderr if done.returncode else folder / "dist" / done.stdout.split()[-1]


def with_only_numpy(wheel, home, *words):
    """Installs the wheel in a new environment, and runs its Python."""
    venv.create(home, symlinks=True)
    (site,) = home.glob("lib/*/site-packages")
    zipfile.ZipFile(wheel).extractall(site)
    for folder in Path(np.__file__).parent.parent.glob("numpy*"):
        (site / folder.name).symlink_to(folder)
    return run(home / "bin/python", "-I", *words)


def test_hatch_makes_the_same_wheel_from_an_sdist_and_another_platforms_too(tmp_path):
    folder = library(tmp_path / "my lib")
    with (folder / "pyproject.toml").open("a") as file:
        file.write('[tool.hatch.build.targets.sdist]\nonly-include = ["src"]\n')
    wheel = build(folder)
    assert wheel.name == f"mylib-1.0-{LINUX}" and with_only_numpy(wheel, tmp_path / "home", "-c", USE) == "-12.0\n"
    with tarfile.open(build(folder, "sdist")) as sdist:
        sdist.extractall(tmp_path, filter="data")
    assert build(tmp_path / "mylib-1.0").read_bytes() == wheel.read_bytes()
    (folder / "pyproject.toml").write_text(recipe("toml").replace('dependencies = ["numpy"]', ""))
    mac = build(folder, FARM_WHEEL_PLATFORM="arm-64-osx")
    libraries = [name for name in zipfile.ZipFile(mac).namelist() if "_libraries" in name]
    assert mac.name.endswith("macosx_11_0_arm64.whl")
    assert b"Requires-Dist: numpy" in zipfile.ZipFile(mac).read("mylib-1.0.dist-info/METADATA")
    assert libraries == ["mylib/_kernels/_libraries/arm-64-osx/negate.dylib"]


def test_an_editable_install_leaves_the_sources_alone(tmp_path):
    with ((folder := library(tmp_path / "lib")) / "pyproject.toml").open("a") as file:
        file.write('[tool.hatch.build]\ndev-mode-dirs = ["src"]\n')  # or else Hatch would need one more package
    wheel = build(folder, "editable")
    assert [path.name for path in (folder / "src/mylib").iterdir()] == ["__init__.py"]
    (folder / "src/mylib/__init__.py").write_text("from ._kernels import negate as f\nnegate = lambda a: 2 * f(a)\n")
    assert with_only_numpy(wheel, tmp_path / "home", "-c", USE) == "-24.0\n"


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("pyproject.toml", "module =", "modul =", "has no key `modul`. Did you mean `module`?"),
        ("pyproject.toml", "mylib._kernels", "my-lib.k", "could not import a module named `my-lib.k`"),
        ("pyproject.toml", "mylib._kernels", "mylib", "src/mylib/__init__.py is in the way"),
        ("pipeline.yaml", "x86-64-linux, ", "", "or set FARM_WHEEL_PLATFORM to one of macosx_11_0_arm64."),
        ("kernels.py", "-self.src[x, y, c]", "-self.src[x, y]", "negate for x86-64-linux failed: "),
    ],
)
def test_a_mistake_stops_the_build_with_its_fix(tmp_path, file, old, new, words):
    path = library(tmp_path) / file
    path.write_text(path.read_text().replace(old, new))
    assert words in (said := build(tmp_path)) and "Traceback" not in said


def test_a_folder_of_the_users_is_never_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(library(tmp_path))
    with pytest.raises(UsageError, match="src/mylib is in the way"):
        write_module("mylib", "src")
    assert (tmp_path / "src/mylib/__init__.py").read_text().startswith("from mylib")
    monkeypatch.setenv("FARM_WHEEL_PLATFORM", "macosx_11_arm64")
    with pytest.raises(UsageError, match="Did you mean `macosx_11_0_arm64`"):
        write_module("mylib._kernels", "src")


def test_setuptools(tmp_path):
    folder = library(tmp_path / "lib", "setuptools.build_meta")
    (folder / "setup.py").write_text(recipe("python"))
    assert with_only_numpy(build(folder, "editable"), tmp_path / "editing", "-c", USE) == "-12.0\n"
    assert build(folder, FARM_WHEEL_PLATFORM="macosx_11_0_arm64").name.endswith("py3-none-macosx_11_0_arm64.whl")
    wheel = build(folder)
    assert wheel.name.endswith(LINUX) and not any(".dylib" in name for name in zipfile.ZipFile(wheel).namelist())
    assert with_only_numpy(wheel, tmp_path / "home", "-c", USE) == "-12.0\n"


def test_scikit_build_core(tmp_path, need):
    need(shutil.which("cmake"), "cmake")
    folder = library(tmp_path / "my lib", "scikit_build_core.build")
    (folder / "CMakeLists.txt").write_text(recipe("cmake"))
    assert with_only_numpy(build(folder), tmp_path / "home", "-c", USE) == "-12.0\n"


def test_the_example_library_passes_auditwheel_and_trains(tmp_path):
    manifest = shutil.copytree(EXAMPLES / "library", tmp_path / "heat") / "pipeline.yaml"
    manifest.write_text(manifest.read_text().replace("x86-64-linux-avx2-fma, ", "").replace(", float64", ""))
    manifest.write_text(manifest.read_text().replace("matrix: {type: [float32]}", "params: {type: float32}"))
    run(sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index", "./heat", cwd=tmp_path)
    wheel = tmp_path / f"heat-1.0.0-{LINUX}"
    assert re.search(
        r'tag: "manylinux_2_(5|17)_', " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).split())
    )
    use = "import heat, numpy as np; print(heat.simulate(np.eye(2, dtype='f'), np.ones((2, 2), 'f'), 1).round(3)[0])"
    assert with_only_numpy(wheel, tmp_path / "home", "-c", use) == "[0.6 0.4]\n"
    (site,) = tmp_path.glob("home/lib/*/site-packages")
    said = run(sys.executable, tmp_path / "heat/train.py", env=os.environ | {"PYTHONPATH": str(site)})
    first, *_, last = map(float, re.findall(r"conductivity (\S+)", said))
    assert first > 0.3 and last < 0.02
