"""`gradient: true` and `-d 1`, through the commands and for each front end."""

import ctypes
import json
import re
import shutil
import subprocess
import sys

import halide
import numpy as np
import pytest

from farm import hl
from fuzz.subjects import unavailable

GENERATORS = """\
import halide as hl

x = hl.Var("x")


@hl.generator()
class mix:
    a = hl.InputBuffer(hl.Float(32), 1)
    k = hl.InputScalar(hl.Float(32))
    at = hl.InputBuffer(hl.UInt(8), 1)
    b = hl.InputBuffer(hl.Float(64), 1)
    first = hl.OutputBuffer(hl.Float(32), 1)
    second = hl.OutputBuffer(hl.Float(64), 1)
    count = hl.OutputBuffer(hl.UInt(8), 1)

    def generate(self):
        self.first[x] = self.a[self.at[x] % 4] * self.k
        self.second[x] = self.b[x] * hl.f64(self.a[x])
        self.count[x] = hl.u8(self.a[x])


@hl.generator()
class square:
    src = hl.InputBuffer(hl.Float(32), 1)
    dst = hl.OutputBuffer(hl.Float(32), 1)

    def generate(self):
        self.dst[x] = self.src[x] * self.src[x + 1]
        self.dst.set_estimates([(0, 4000)])
        self.dst.vectorize(x, 4, hl.TailStrategy.GuardWithIf)


@hl.generator()
class trick:
    src = hl.InputBuffer(hl.Float(32), 1)
    dst = hl.OutputBuffer(hl.Float(32), 1)

    def generate(self):
        self.dst[x] = self.src[x] * hl.reinterpret(hl.Int(32), self.src[x])


@hl.generator()
class apart:
    src = hl.InputBuffer(hl.Float(32), 1)
    unread = hl.InputBuffer(hl.Float(32), 1)
    dst = hl.OutputBuffer(hl.Float(32), 1)

    def generate(self):
        self.dst[x] = self.src[x] * self.src[x + 1]
        for buffer, size in ((self.src, 101), (self.unread, 100), (self.dst, 100)):
            buffer.set_estimates([(0, size)])


if __name__ == "__main__":
    hl.main()
"""
CXX = """\
#include "Halide.h"
struct Cube : Halide::Generator<Cube> {
    Input<Buffer<float, 1>> src{"src"};
    Output<Buffer<float, 1>> dst{"dst"};
    void generate() {
        Var x;
        Func edged = Halide::BoundaryConditions::mirror_image(src);
        dst(x) = edged(x - 1) * edged(x) * edged(x + 1);
        dst.set_estimates({{0, 100}});
    }
};
HALIDE_REGISTER_GENERATOR(Cube, cube)
"""
SQUARE = {"source": "g.py", "generator": "square", "gradient": True}


def run(project, *words):
    done = subprocess.run([sys.executable, *words], cwd=project.folder, env=project.environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_the_arguments_are_those_of_halides_d_1(project):
    project.write("g.py", GENERATORS)
    described = []
    for folder, command in (("theirs", ()), ("ours", ("-m", "farm.hl"))):
        (project.folder / folder).mkdir()
        run(
            project, *command, "g.py", "-g", "mix", "-d", "1", "-o", folder, "-e", "function_info_header", "target=host"
        )
        text = (project.folder / folder / "mix.function_info.h").read_text().replace("$0", "").replace("\\137", "_")
        described.append(re.findall(r'{"(\w+)", .*::(\w+), (\d), .*(halide_type_\w+), (\d+)', text))
    assert described[0] == described[1] and len(described[0]) == 16


def test_a_gradient_is_built_checked_called_and_tuned(project):
    project.write("g.py", GENERATORS)
    project.manifest({**SQUARE, "schedule": "manual", "shapes": {"dst": [64]}}, targets=["host"])
    jobs = project.build("-g", "square")
    assert [(job["gradient_of"], job["schedule"]) for job in jobs.values()] == [(None, "manual"), ("square", "auto")]
    check = jobs["square_grad"]["check"]
    assert check["status"] == "passed" and check["differences"]["directions"] == 4

    library = ctypes.CDLL(str(project.folder / "farm-out" / "host" / "square_grad.so"))
    src, result = np.array([1, 2, 4, 8, 16], np.float32), np.full(5, np.nan, np.float32)
    raws = [hl.Buffer(each).memref.raw() for each in (src, np.array([1, 10, 100], np.float32), result)]
    assert library.square_grad(*map(ctypes.byref, raws)) == 0
    assert result.tolist() == [2, 1 + 40, 20 + 800, 400, 0]

    project.manifest(SQUARE, targets=["host"])
    tuned = project.build("-g", "square_grad", "--budget", "0.1", verb="tune")["square_grad"]
    assert (tuned["schedule"], tuned["check"]["status"]) == ("tuned", "passed")
    assert list(json.loads((project.folder / "farm.lock").read_text())["jobs"]) == ["square_grad"]


def test_a_wrong_rule_fails_the_build_and_a_refusal_names_its_line(project):
    """The fault is in the gradient's algorithm, so the library agrees with the reference."""
    fault = "from farm.compiler.autodiff import rules\nrules._Rules._times = lambda self, g, factor: g\n"
    project.write("g.py", GENERATORS)
    project.write("faulty.py", GENERATORS + fault)
    project.manifest({**SQUARE, "source": "faulty.py"}, {**SQUARE, "generator": "trick"}, targets=["host"])
    jobs = project.build("-g", "*_grad", status=1)
    assert "_grad_loss_dst_wrt_src does not match finite differences" in jobs["square_grad"]["check"]["reason"]
    assert "g.py:39: dst cannot be differentiated: it reinterprets" in jobs["trick_grad"]["error"]


@pytest.mark.parametrize("target", ["arm-64-linux", "wasm-32-wasmrt-wasm_simd128"])
def test_other_targets_are_checked_and_a_result_that_is_always_zero_is_no_warning(project, need, target):
    need(not unavailable(target), target)
    project.write("g.py", GENERATORS)
    project.manifest({**SQUARE, "generator": "apart"}, targets=[target])
    job = project.build("-g", "apart_grad")["apart_grad"]
    assert (job["check"]["status"], job["warnings"]) == ("passed", [])
    assert job["check"]["differences"]["directions"] == 8


def test_farm_generate(project):
    project.write("g.py", GENERATORS)
    run(project, "-m", "farm", "generate", "g.py", "-g", "square", "-f", "back", "-d", "1", "-o", "out", "target=host")
    assert re.search(r"int back\(.*src.*for_dst.*dst_wrt_src", (project.folder / "out" / "back.h").read_text(), re.S)


def test_the_other_front_ends(project, need):
    need(shutil.which("g++"), "g++")
    x, image, soft = halide.Var("x"), halide.ImageParam(halide.Float(32), 1, "image"), halide.Func("soft")
    soft[x] = halide.tanh(image[x] + image[2 * x])
    soft.set_estimates([(0, 100)])
    halide.serialize_pipeline(halide.Pipeline(soft), project.folder / "soft.hlpipe")
    project.write("cube.cpp", CXX)
    project.manifest(*({"source": name, "gradient": True} for name in ("cube.cpp", "soft.hlpipe")), targets=["host"])
    checks = [job["check"] for job in project.build("-g", "*_grad").values()]
    assert [(check["status"], check["differences"]["directions"]) for check in checks] == [("passed", 4)] * 2
