import sys

import pytest

from farm import hl


@pytest.fixture
def main(monkeypatch, tmp_path):
    @hl.generator(name="step")
    class Step:
        up = hl.GeneratorParam(True)
        src = hl.InputBuffer(hl.Int(32), 1)
        dst = hl.OutputBuffer(hl.Int(32), 1)

        def generate(self):
            x = hl.Var("x")
            self.dst[x] = self.src[x] + (12345 if self.up else 54321)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["step.py", *line.split()])
        hl.main()
        return sorted(path.name for path in tmp_path.glob("out/*"))

    monkeypatch.chdir(tmp_path)
    return run


def test_the_default_outputs(main):
    assert main("-g step -o out target=host") == ["step.a", "step.h", "step.registration.cpp"]


def test_names_kinds_and_parameters(main, tmp_path, capsys):
    written = main("target=arm-64-linux -g step -f walk up=false -n base -e h,stmt,o -o out -v 1 -t 600")
    assert written == ["base.h", "base.o", "base.stmt"]
    assert "int walk(" in (tmp_path / "out/base.h").read_text()
    assert "54321" in (tmp_path / "out/base.stmt").read_text()
    assert "Generated file: out/base.stmt\n" in capsys.readouterr().out


def test_the_runtime_alone(main):
    assert main("-r runtime -o out target=host") == ["runtime.a"]


def test_objects_for_several_targets(main):
    written = main("-g step -o out -e object target=x86-64-linux-avx2,x86-64-linux")
    assert written == ["step-x86-64-linux-avx2.o", "step-x86-64-linux.o", "step_runtime.o", "step_wrapper.o"]


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("", "Either -g <name> or -r must be specified"),
        ("-g stop -o out target=host", "Did you mean step"),
        ("-g step target=host", "-o must always be specified"),
        ("-g step -o out", "Target missing"),
        ("-g step -o out target=x86-64-linux-avx3", "Did you mean"),
        ("-g step -o out target=host upp=false", "Did you mean up"),
        ("-g step -o out target=host up", "KEY=VALUE"),
        ("-g step -o out target=host -e nope", "Unrecognized emit option: nope"),
        ("-g step -o out target=host -e cpp", "c_source is not supported"),
        ("-g step -o out target=host -d 1", "dst cannot be differentiated: it holds int32"),
        ("-g step -o out target=host -s Adams2019", "unrecognized arguments"),
        ("-g step -o out target=host -f a-b", "cannot name a C function"),
        ("-g step -o out target=host auto_schedule=true", "autoscheduler=NAME"),
        ("-g step -o out target=host autoscheduler=Adams2091", "Unknown autoscheduler"),
        ("-g step -o out target=x86-64-linux,arm-64-linux", "matching arch-bits-os"),
        ("-g step -o out -e h target=x86-64-linux-avx,x86-64-linux", "exactly one of object and static_library"),
    ],
)
def test_mistakes_exit_with_status_1_and_write_nothing(main, tmp_path, capsys, line, says):
    with pytest.raises(SystemExit) as stop:
        main(line)
    assert stop.value.code == 1
    assert says in capsys.readouterr().err
    assert not list(tmp_path.glob("out/*"))


def test_a_script_runs_on_farm_with_its_arguments_and_siblings(python, tmp_path):
    (tmp_path / "my app").mkdir()
    (tmp_path / "my app/sibling.py").write_text("from halide import Var")
    (tmp_path / "my app/run.py").write_text(
        "import sys, sibling, halide.imageio\nfrom halide import imageio\n"
        "print(__name__, sys.argv, halide.__name__, imageio is halide.imageio, imageio.__name__)\nsys.exit(7)"
    )
    done = python("-m", "farm.hl", "my app/run.py", "-h")
    assert (done.returncode, done.stdout) == (7, "__main__ ['my app/run.py', '-h'] farm.hl True farm.hl.imageio\n")


@pytest.mark.parametrize("last_line", ["f[x] = hl.Var('y')", "f[x] = x; f.realize(hl.Buffer(hl.Int(8), [1]))"])
def test_a_halide_error_prints_without_a_traceback(python, tmp_path, last_line):
    (tmp_path / "bad.py").write_text(f"import halide as hl\nx, f = hl.Var(), hl.Func()\n{last_line}")
    done = python("-m", "farm.hl", "bad.py")
    assert done.returncode == 1
    assert done.stderr.startswith("bad.py:3: ")
    assert "Traceback" not in done.stderr


def test_other_errors_show_only_the_scripts_frames(python, tmp_path):
    (tmp_path / "bad.py").write_text("1 / 0")
    done = python("-m", "farm.hl", "bad.py")
    assert (done.returncode, done.stderr.count("File "), "ZeroDivisionError" in done.stderr) == (1, 1, True)


def test_a_missing_script(python):
    done = python("-m", "farm.hl", "absent.py")
    assert (done.returncode, done.stderr) == (2, "Error: there is no script 'absent.py'.\n")


def test_the_time_limit(python, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time, halide as hl\n@hl.generator()\nclass slow:\n    o = hl.OutputScalar(int)\n"
        "    def generate(self): time.sleep(100)\nhl.main()"
    )
    done = python("-m", "farm.hl", "slow.py", "-g", "slow", "-o", ".", "-t", "0.1", "target=host")
    assert (done.returncode, "Timed out" in done.stderr) == (1, True)
