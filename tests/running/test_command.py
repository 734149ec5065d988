import os
import re
import shutil

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from farm.project import UsageError
from farm.running.arguments import guard
from tests.running.conftest import PHOTOGRAPH, REPOSITORY, farm_run

TARGETS = ["host", "arm-64-linux", "wasm-32-wasmrt-wasm_simd128", "hexagon-32-noos-hvx"]
GREY = np.random.default_rng(0).integers(0, 256, (20, 150), np.uint8)
TONE = """\
import halide as hl

@hl.generator()
class tone:
    src = hl.InputBuffer(hl.UInt(16), 3)
    gain = hl.InputScalar(hl.Int(32))
    deep = hl.OutputBuffer(hl.UInt(16), 3)
    light = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self):
        x, y, c = hl.vars("x y c")
        edge, step = hl.BoundaryConditions.repeat_edge(self.src), hl.Func("step")
        step[x, y] = hl.i32(edge[x, y, 0]) * self.gain - 1
        step.debug_to_file("step.npy")
        self.deep[x, y, c] = ~self.src[x, y, c]
        self.light[x, y] = hl.f32(step[x - 1, y] + 1) / 65535
        self.src.set_estimates([(0, 640), (0, 480), (0, 3)])
        self.deep.set_estimates([(0, 640), (0, 480), (0, 3)]).parallel(y)
"""
COUNTS = """\
import halide as hl

@hl.generator()
class counts:
    src = hl.InputBuffer(hl.UInt(8), 2)
    dst = hl.OutputBuffer(hl.Int(32), 1)

    def generate(self):
        r = hl.RDom(self.src)
        self.dst[hl.Var("x")] = 0
        self.dst[hl.i32(self.src[r.x, r.y])] += 1
        self.dst.compute_root()
"""
DEEP = np.random.default_rng(1).integers(0, 65536, (10, 12, 3), np.uint16)


@pytest.fixture(scope="module")
def tone(new_workspace):
    workspace = new_workspace()
    workspace.write("tone.py", TONE)
    workspace.manifest("tone")
    (workspace.folder / "in.png").write_bytes(imagecodecs.png_encode(DEEP))
    return workspace


def test_every_target_writes_the_same_right_picture(workspace, qemu):
    workspace.manifest({"source": str(REPOSITORY / "examples/gaussian.py")}, targets=TARGETS[::-1])
    shutil.copy(PHOTOGRAPH, workspace.folder)
    grey = np.rint(np.asarray(Image.open(PHOTOGRAPH)) @ [0.299, 0.587, 0.114]).astype(int)
    padded, taps, (height, width) = np.pad(grey, 2, "edge"), list(enumerate((1, 4, 6, 4, 1))), grey.shape
    right = (sum(a * b * padded[i : i + height, j : j + width] for i, a in taps for j, b in taps) + 128) >> 8
    for target, runner in zip(TARGETS, ("native", "qemu", "wasmtime", "qemu"), strict=True):
        chosen = ["-t", target] * (target != "host")
        job = farm_run(workspace, *chosen, "src=china.jpg", f"dst={target}.png")
        assert (job["target"], job["runner"], job["findings"]) == (target, runner, [])
        np.testing.assert_array_equal(Image.open(workspace.folder / f"{target}.png"), right)
    assert not (workspace.folder / "farm-out").exists()


def test_deep_colour_floats_and_a_debug_file_lose_nothing_unseen(tone):
    job = farm_run(tone, "src=in.png", "gain=2", "deep=new/deep.png", "light=light.png")
    np.testing.assert_array_equal(imagecodecs.imread(tone.folder / "new/deep.png"), ~DEEP)
    red = np.pad(DEEP[..., 0].astype(int), ((0, 0), (1, 0)), "edge")[:, :-1]
    np.testing.assert_array_equal(imagecodecs.imread(tone.folder / "light.png"), np.minimum(2 * red, 65535))
    np.testing.assert_array_equal(np.load(tone.folder / "step.npy"), 2 * red - 1)
    assert f"{np.count_nonzero(2 * red > 65535)} of 120 were CLIPPED" in job["outputs"][1]["note"]


def test_an_inner_func_of_an_array_as_image_libraries_save_it(tone):
    np.save(tone.folder / "in.npy", np.asfortranarray(DEEP.astype(">i8")))
    (output,) = farm_run(tone, "src=in.npy", "gain=-1", "--func", "step", "step=inner.npy")["outputs"]
    assert (output["mins"], output["extents"]) == ([-1, 0], [12, 10])
    np.testing.assert_array_equal(np.load(tone.folder / "inner.npy")[:, 1:], -DEEP[:, :-1, 0].astype(int) - 1)
    error = farm_run(tone, "src=in.npy", "gain=-1", "--func", "step", "step=inner.png", status=2)
    assert "and this format only 0 to 65535. A .npy file" in error
    assert not (tone.folder / "inner.png").exists()


def test_an_overflow_is_reported_after_the_output_is_written(tone):
    job = farm_run(tone, "src=in.png", "gain=100000", "light=over.npy", status=1)
    assert [(each["kind"], each["location"]) for each in job["findings"]] == [("overflow", "tone.py:13")]
    assert np.load(tone.folder / "over.npy").shape == (10, 12)


def test_the_arguments_choose_among_several_pipelines(workspace):
    for name, step in (("one", "1"), ("two", "2")):
        workspace.generator(name, step)
    workspace.write("tone.py", TONE)
    workspace.manifest("one", "tone", "two", targets=["wasm-32-wasmrt", "host"])
    np.save(workspace.folder / "in.npy", DEEP)
    job = farm_run(workspace, "src=in.npy", "gain=1", "deep=out.npy")
    assert (job["name"], job["target"]) == ("tone", "host")
    assert "`gain` is missing.\nThe arguments of tone" in farm_run(workspace, "src=in.npy", "deep=out.npy", status=2)
    assert farm_run(workspace, "src=in.npy", "dst=out.npy", status=2).endswith("Add -g and one of one, two.")
    workspace.write("two.py", "1 / 0")
    said = "may be for two, which fails. Mend it, or add -g NAME.\ntwo.py:1: ZeroDivisionError"
    assert said in farm_run(workspace, "src=in.npy", "dst=out.npy", status=2)


def test_an_output_that_follows_no_input_takes_its_shape_or_a_note(workspace):
    workspace.write("counts.py", COUNTS)
    np.save(workspace.folder / "in.npy", GREY)
    workspace.manifest("counts")
    (note,) = farm_run(workspace, "src=in.npy", "dst=out.npy", "--no-findings")["notes"]
    assert note.startswith("Nothing says how large dst is")
    workspace.manifest({"source": "counts.py", "shapes": {"dst": [256]}})
    assert farm_run(workspace, "src=in.npy", "dst=out.npy")["notes"] == []
    np.testing.assert_array_equal(np.load(workspace.folder / "out.npy"), np.bincount(GREY.ravel(), minlength=256))


def test_a_golden_file_can_be_written_again_but_not_a_sample(workspace):
    workspace.generator("f", top="print('generating')")
    for name in ("in.npy", "golden.npy"):
        np.save(workspace.folder / name, GREY)
    workspace.manifest({"source": "f.py", "inputs": {"src": "in.npy"}, "expect": {"dst": "golden.npy"}})
    assert "generating" in farm_run(workspace, "dst=golden.npy")["notes"]
    np.testing.assert_array_equal(np.load(workspace.folder / "golden.npy"), GREY + 1)
    assert "that would replace the input in.npy" in farm_run(workspace, "dst=in.npy", status=2)


def test_a_debug_file_that_cannot_be_written_stops_no_finding(workspace):
    workspace.write("tone.py", TONE.replace("step.npy", "step.png"))
    workspace.manifest("tone")
    np.save(workspace.folder / "in.npy", DEEP)
    job = farm_run(workspace, "src=in.npy", "gain=100000", "light=out.npy", status=1)
    assert [each["kind"] for each in job["findings"]] == ["overflow"]
    assert re.match(r"tone.py:1\d: debug_to_file cannot write step to step.png: it holds -", job["notes"][-1])


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("sorce=in.png", "  gain=NUMBER  a scalar of int32\n  deep=FILE    an output of uint16 in 3 dimensions"),
        ("src=in.png deep=o.png", "`gain` is missing"),
        ("src=flat.npy gain=1 deep=o.png", "its shape is (20, 150), but the input needs data in 3 dimensions"),
        ("src=in.png gain=1 deep=o.png --size deep=40x10", "src is 12x10x3, but the pipeline needs 40x10x3"),
        ("src=in.png gain=1 deep=flat.npy/new/o.png", "flat.npy is not a folder"),
        ("src=in.png gain=1 deep=absent/../linked.png", "that would replace the input in.png"),
    ],
)
def test_bad_arguments_say_what_was_expected_and_write_nothing(tone, words, said):
    if not (tone.folder / "flat.npy").exists():
        np.save(tone.folder / "flat.npy", GREY)
        (tone.folder / "linked.png").symlink_to("in.png")
    before = {path: path.read_bytes() for path in tone.folder.glob("*.*")}
    assert said in farm_run(tone, *words.split(), status=2)
    assert {path: path.read_bytes() for path in tone.folder.glob("*.*")} == before


@pytest.mark.parametrize("other", ["./in.png", "hard.png", "folder/../in.png", "mirror/in.png", "folder/../out.png"])
def test_no_spelling_lets_an_output_replace_an_input_or_another_output(tmp_path, monkeypatch, other):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.png").touch()
    os.link("in.png", "hard.png")
    os.symlink(".", "mirror")
    guard([("a", "out.png"), ("b", "folder/in.png")], ["in.png"])
    with pytest.raises(UsageError, match="that would replace the"):
        guard([("a", "out.png"), ("b", other)], ["in.png"])
