"""report.html, as Chromium draws it."""

import re
import shutil
import subprocess

import numpy as np
from PIL import Image
from typer.testing import CliRunner

from farm.cli.commands import app
from tests.browser import CHROMIUM_FLAGS

SHARE, BUILD, MEASURE, FAILURE = (0xFF, 0x9A, 0x4D), (0x2F, 0x66, 0xC4), (0x17, 0x71, 0x3A), (0xB3, 0x26, 0x1E)


def drawn(page, tmp_path):
    """The document, and the longest row of pixels of a colour."""
    shot = tmp_path / "page.png"
    options = [f"--user-data-dir={tmp_path / 'browser'}", "--window-size=1200,2000", f"--screenshot={shot}"]
    command = ["chromium", *CHROMIUM_FLAGS, *options, "--dump-dom", page.as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    pixels = np.asarray(Image.open(shot).convert("RGB"))
    return document, lambda colour: (pixels == colour).all(axis=2).sum(axis=1).max()


def test_the_page_shows_the_grid_the_timeline_the_graph_and_the_nest(need, workspace, monkeypatch, tmp_path):
    need(shutil.which("chromium"), "chromium")
    monkeypatch.chdir(workspace.folder)
    monkeypatch.setenv("FARM_CACHE", workspace.environment["FARM_CACHE"])
    inner = "f = hl.Func('<i>f'); f[x, y] = hl.u8(hl.sin(hl.f32(x + y))); self.dst[x, y] += f.compute_root()[x, y]"
    workspace.generator("add", then=inner)
    workspace.generator("broken", then="raise ValueError('<img src=x>')")
    workspace.manifest("add", "broken")
    assert CliRunner().invoke(app, ["profile", "--seconds", "0.3", "--size", "300x200"]).exit_code == 1

    document, longest = drawn(workspace.folder / "farm-out/report.html", tmp_path)
    assert "<th>host</th>" in document and "check passed (native)" in document
    assert "produce &lt;i&gt;f:" in document and "ValueError: &lt;img src=x&gt;" in document
    assert not re.search(r"<(i|img|script|link)\b|url\(|https?:", document)
    assert 75 < longest(SHARE) <= 150  # most of the box of the Func with the sines
    assert min(longest(BUILD), longest(MEASURE), longest(FAILURE)) > 0
    assert len(re.findall(r'<rect class="(build|measure|failed)"', document)) == 3


def test_a_cached_build_keeps_the_graph_and_the_nest(workspace):
    workspace.generator("add")
    workspace.manifest("add")
    first, second = (workspace.build()["add"] for _ in range(2))
    assert [span["step"] for span in first["spans"]] == ["build"]
    assert 0 < first["spans"][0]["start_s"] < first["spans"][0]["end_s"]
    assert (second["spans"], second["stages"], second["loop_nest"]) == ([], first["stages"], first["loop_nest"])
    page = (workspace.folder / "farm-out/report.html").read_text()
    assert all(text in page for text in ("No job ran.", "vectorized x.", "dst: uint8; output"))
