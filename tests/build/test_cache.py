import hashlib
import os
import py_compile
import shutil
from pathlib import Path

import numpy as np

import farm
from farm.build import run, toolchain


def statuses(jobs):
    return {name: job["status"] for name, job in jobs.items()}


def test_a_change_to_anything_that_a_job_read_rebuilds_that_job_only(workspace):
    workspace.generator("untouched")
    workspace.generator("edited")
    workspace.generator("imports", "lib.outer.N", "import lib.outer")
    workspace.generator("imports_late", "__import__('late').N")
    workspace.generator("shadowed", "int(hasattr(colorsys, 'ONE_THIRD'))", "import colorsys")
    workspace.generator("reads", "int(Path(__file__).with_name('n.txt').read_text())", "from pathlib import Path")
    workspace.generator("probes", "int(os.path.exists('flag'))", "import os")
    workspace.generator("lists", "len(glob.glob('parts/*'))", "import glob")
    workspace.generator("variable", "int(os.getenv('AMOUNT', '1'))", "import os")
    workspace.generator("embeds", "hl.Buffer(numpy.load('table.npy'))[hl.clamp(x, 0, 3)]", "import numpy")
    workspace.write("lib/outer.py", "from .inner import N")
    workspace.write("parts/1", "")
    names = [path.stem for path in workspace.folder.glob("*.py")]

    def set_up(n):
        for name in ("lib/inner.py", "late.py"):
            workspace.write(name, f"N = {n}")
        workspace.write("n.txt", str(n))
        np.save(workspace.folder / "sample.npy", np.full((9, 70), n, np.uint8))
        np.save(workspace.folder / "table.npy", np.full(4, n, np.uint8))
        varied = [
            {"name": "param", "params": {"add": n}},
            {"name": "sample", "inputs": {"src": "sample.npy"}},
            {"name": "shape", "shapes": {"dst": [64 * n, 8]}},
        ]
        workspace.manifest(*names, *({"source": "untouched.py", **keys} for keys in varied))

    set_up(1)
    first = workspace.build()
    assert set(statuses(first).values()) == {"built"}
    assert set(statuses(workspace.build()).values()) == {"cached"}

    set_up(2)
    workspace.generator("edited", "2")
    for name in ("colorsys.py", "flag", "parts/2"):
        workspace.write(name, "")
    second = workspace.build(AMOUNT="2")
    assert {name: job["why"] for name, job in second.items()} == {
        "untouched": None,
        "edited": "edited.py changed",
        "imports": "lib/inner.py changed",
        "imports_late": "late.py changed",
        "shadowed": "colorsys.py changed",
        "reads": "n.txt changed",
        "probes": "flag changed",
        "lists": "the folder parts changed",
        "variable": "its pipeline changed, perhaps with the variable AMOUNT",
        "embeds": "table.npy changed",
        "param": "its params changed",
        "sample": "its inputs changed",
        "shape": "its shapes changed",
    }
    assert statuses(second) == {**statuses(first), "untouched": "cached"}
    for name in second.keys() - {"untouched", "sample"}:
        assert second[name]["artifacts"] != first[name]["artifacts"], name


def test_what_no_one_sees_a_generator_read_still_rebuilds_it(workspace):
    libc = "from ctypes import CDLL; c = CDLL(None)"
    by_path = "s = u.spec_from_file_location('h', 'h.py'); h = u.module_from_spec(s); s.loader.exec_module(h)"
    ways = {
        "native": ("c.lseek(c.open(b'n.txt', 0), 0, 2)", libc),
        "native_variable": ("int(bool(c.getenv(b'AMOUNT')))", libc),
        "threaded": ("N", "import concurrent.futures as f; N, = f.ThreadPoolExecutor().map(len, open('n.txt'))"),
        "program": ("len(subprocess.check_output(['cat', 'n.txt']))", "import subprocess"),
        "link": ("len(os.readlink('link'))", "import os"),
        "bytecode": ("h.N", f"import importlib.util as u; {by_path}"),
    }
    for name, (value, top) in ways.items():
        workspace.generator(name, value, top)
    workspace.manifest(*({"source": f"{name}.py", "depends": ["n.txt"] * (name == "native")} for name in ways))

    def set_up(n):
        workspace.write("n.txt", "x" * n)
        (workspace.folder / "link").unlink(missing_ok=True)
        (workspace.folder / "link").symlink_to("x" * n)
        workspace.write("h.py", f"N = {n}")
        os.utime(workspace.folder / "h.py", (1, 1))  # so that Python would trust the first one's bytecode

    set_up(1)
    py_compile.compile(str(workspace.folder / "h.py"))
    first = workspace.build()
    assert set(statuses(workspace.build()).values()) == {"cached"}
    set_up(2)
    second = workspace.build(AMOUNT="1")
    assert [name for name in ways if second[name]["artifacts"] == first[name]["artifacts"]] == []
    assert (second["native"]["why"], second["link"]["why"]) == ("n.txt changed", "its pipeline changed")


def test_a_comment_rebuilds_nothing_and_messages_follow_their_lines(workspace):
    def build(top):
        workspace.generator("bare", top=top, then="print('said')")
        workspace.generator("wrong", top=top, then="f = hl.Func('f'); f[x] = x; f.compute_at(self.dst, x)")
        workspace.write(
            "wrong.py",
            (workspace.folder / "wrong.py")
            .read_text()
            .replace("[x, y] + self.add", "[x * y * x // y, hl.i32(hl.f32(x) ** 9.5)]"),
        )
        workspace.manifest("bare", "wrong")
        return workspace.build(status=1)

    for top, line, status in (("", 12, "built"), ("# One\n# two\n# three", 14, "cached")):
        jobs = build(top)
        assert (jobs["bare"]["status"], jobs["bare"]["printed"]) == (status, "said")
        assert jobs["bare"]["warnings"][0].startswith(f"bare.py:{line}: dst has no estimates")
        assert jobs["bare"]["sources"] == {
            "bare.py": hashlib.sha256((workspace.folder / "bare.py").read_bytes()).hexdigest()
        }
        assert jobs["wrong"]["error"].startswith(f"wrong.py:{line}: ")


def test_jobs_of_one_file_do_not_see_each_other(workspace):
    tops = {
        "counts": ("next(numbers)", "import itertools; numbers = itertools.count(5)"),
        "draws": ("random.randrange(200)", "import random; random.seed(1)"),
        "holds_a_file": ("len(file.read())", "file = open('n.txt')"),
        "holds_a_thread": (
            "p.submit(int, 7).result()",
            "import concurrent.futures as f; p = f.ThreadPoolExecutor(1); p.submit(int).result()",
        ),
    }
    workspace.write("n.txt", "four")
    for name, (value, top) in tops.items():
        workspace.generator(name, value, top)
    workspace.manifest(*({"source": f"{name}.py", "matrix": {"add": [1, 2]}} for name in tops))
    assert set(statuses(workspace.build("--no-check", "-g", "*_2")).values()) == {"built"}
    together = workspace.build("--no-check")
    assert {job["status"] for name, job in together.items() if name.endswith("_2")} == {"cached"}


def test_a_shared_process_only_confirms_what_a_generator_gave_alone(workspace, monkeypatch):
    monkeypatch.setattr("farm.build.freeze.freezer._FEWEST_IN_TURN", 2)
    monkeypatch.setenv("FARM_CACHE", str(workspace.cache))
    leak = "vars(os).setdefault('first', self.add)"  # it outlives a reload
    log = "print(os.getpid()); self.dst.vectorize(x, 16)"
    workspace.generator("leaks", leak, "import os", log)
    workspace.generator(
        "memo", "seen.setdefault(0, int(open(f'{self.add}.txt').read()))", "import os; from lib import seen", log
    )
    workspace.write("lib.py", "seen = {}")
    for number in (1, 2, 3):
        workspace.write(f"{number}.txt", "5")
    workspace.manifest(*({"source": f"{name}.py", "matrix": {"add": [1, 2, 3]}} for name in ("leaks", "memo")))
    request = run.BuildRequest(workspace.folder / "pipeline.yaml", workspace.folder / "out", check=False)
    first = run.build(request).jobs
    assert len({job.printed for job in first}) == 6

    workspace.write("3.txt", "6")
    second = run.build(request).jobs
    assert [job.status for job in second] == [*["cached"] * 5, "built"]
    assert second[3].printed == second[4].printed != second[5].printed
    assert [job.sources for job in second[:5]] == [job.sources for job in first[:5]]


def test_no_variable_or_hash_of_one_reaches_a_cache(workspace, tmp_path):
    workspace.generator("plain", "int(bool(os.environ['TOKEN']))", "import os")
    workspace.manifest("plain")
    secret = b"made-up-secret"
    workspace.build(TOKEN=secret.decode(), FARM_SHARED_CACHE=str(tmp_path))
    files = [path for folder in (tmp_path, workspace.cache / "builds") for path in folder.rglob("*") if path.is_file()]
    stored = b"".join(bytes(path) + path.read_bytes() for path in files)
    assert b"plain" in stored and b"TOKEN" not in stored
    assert secret not in stored and hashlib.sha256(secret).hexdigest()[:8].encode() not in stored
    assert workspace.build(TOKEN="another")["plain"]["status"] == "cached"


def test_flags_damage_and_moving(workspace):
    workspace.generator("plain")
    workspace.manifest("plain")
    assert workspace.build("--no-check")["plain"]["check"]["status"] == "skipped"
    checked = workspace.build()["plain"]
    assert (checked["status"], checked["check"]["status"], checked["why"]) == (
        "built",
        "passed",
        "its check has not run yet",
    )
    assert statuses(workspace.build("--no-cache")) == {"plain": "built"}

    workspace.folder = Path(shutil.move(workspace.folder, workspace.folder.with_name("moved é")))
    shutil.rmtree(workspace.folder / "farm-out")
    assert statuses(workspace.build()) == {"plain": "cached"}
    artifact = checked["artifacts"][1]
    good = (workspace.folder / "farm-out" / artifact["path"]).read_bytes()

    for entry in (*workspace.cache.glob("builds/entries/*"), *workspace.cache.glob("builds/partly/*/*")):
        entry.write_bytes(entry.read_bytes().replace(good, good[:-1] + b"?"))
    (workspace.folder / "farm-out" / artifact["path"]).write_bytes(b"damaged too")
    assert statuses(workspace.build("-g", "plain")) == {"plain": "built"}
    assert (workspace.folder / "farm-out" / artifact["path"]).read_bytes() == good


def test_an_edit_to_farm_itself_changes_the_key(tmp_path, monkeypatch):
    runtime = tmp_path / "runtime"
    shutil.copytree(Path(farm.__file__).parent / "compiler/runtime", runtime)
    real = toolchain.package_folders
    monkeypatch.setattr(toolchain, "package_folders", lambda name: [str(runtime)] if "compiler" in name else real(name))
    before = toolchain.toolchain.__wrapped__()
    assert toolchain.toolchain.__wrapped__() == before
    with (runtime / "parallel.c").open("a") as source:
        source.write("\n")
    assert toolchain.toolchain.__wrapped__()["farm"] != before["farm"]


def test_an_entry_under_another_jobs_name_is_not_used(workspace):
    workspace.generator("plain")
    workspace.manifest({"source": "plain.py", "matrix": {"add": [1, 2]}})
    first = workspace.build()
    entries = sorted(workspace.cache.glob("builds/entries/*"))
    texts = [path.read_bytes() for path in entries]
    for path, text in zip(entries, texts[1:] + texts[:1], strict=True):
        path.write_bytes(text)
    second = workspace.build()
    assert [(job["status"], job["artifacts"]) for job in second.values()] == [
        ("built", job["artifacts"]) for job in first.values()
    ]
