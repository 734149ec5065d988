"""Format 1 of farm.lock stays as it is. `format_1.json` is what was first stored of `sample.py`: never update it."""

import io
import json
import shutil
import subprocess
import sys
import tokenize
from dataclasses import fields, is_dataclass
from enum import Enum
from pathlib import Path

import pytest

import farm
from farm.compiler import schedule_json
from farm.compiler.ir import algorithm, schedule
from farm.compiler.ir.expr import Op
from farm.compiler.ir.types import TypeCode
from farm.compiler.lock_format import CALLS, DIGESTED, ENUMS, OBJECTS
from farm.compiler.schedule_data import from_data, generator_digest, to_data
from tests.compiler.lock import sample

STORED = Path(__file__).with_name("format_1.json").read_text()
NOT_STORED = {"where", "lines", "debug_file", "estimates", "estimate", "min_estimate", "extent_estimate"}
NOT_STORED |= {"zero_without"}  # it follows from the definitions


def classes_in(module):
    return [each for each in vars(module).values() if isinstance(each, type) and each.__module__ == module.__name__]


def test_what_was_stored_is_written_and_read_as_it_was():
    stored = json.loads(STORED)
    assert json.dumps(to_data(sample.SCHEDULE)) == json.dumps(stored["schedule"])
    assert generator_digest(sample.ALGORITHM, sample.SCHEDULE) == stored["generator"]
    assert from_data(stored["schedule"]) == sample.SCHEDULE


def test_every_record_and_field_has_a_row():
    rows = {kind: [key.attribute for key in keys.values()] for kind, keys in OBJECTS.items()}
    rows |= {kind: row for kind, (_, row) in CALLS.items()} | DIGESTED
    records = {each for module in (algorithm, schedule) for each in classes_in(module) if is_dataclass(each)}
    assert rows.keys() == records - {schedule.Located, schedule.Rewriting}
    for kind, row in rows.items():
        assert sorted(row) == sorted({each.name for each in fields(kind)} - NOT_STORED), kind


def test_every_enum_member_has_a_spelling_of_its_own():
    assert ENUMS.keys() == {Op, TypeCode, *(each for each in classes_in(schedule) if issubclass(each, Enum))}
    for kind, names in ENUMS.items():
        assert names.keys() == set(kind) and len(set(names.values())) == len(kind), kind


def test_the_json_types_have_the_stored_keys():
    types = {
        schedule.Schedule: schedule_json.ScheduleData,
        schedule.FuncSchedule: schedule_json.FuncData,
        schedule.StageSchedule: schedule_json.StageData,
        schedule.Specialization: schedule_json.SpecializationData,
    }
    for kind, keys in OBJECTS.items():
        assert list(types[kind].__annotations__) == list(keys)
        assert types[kind].__required_keys__ == {name for name, key in keys.items() if key.default is None}


def test_the_json_types_import_none_of_the_compiler():
    script = "import sys, farm.compiler.schedule_json; print(*[m for m in sys.modules if 'farm.compiler.' in m])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [schedule_json.__name__]


@pytest.mark.parametrize(
    "func",
    [
        {"colour": "Auto"},
        {"memory": "Serial"},
        {"memoized": True},
        {"compute": "Fuse('a', 'b', 'c')"},
        {"compute": "Level('f', 'x', 1, 2)"},
        {"stages": [{"specializations": [{"condition": "1"}]}]},
    ],
)
def test_what_the_tables_do_not_allow_is_refused(func):
    with pytest.raises(ValueError, match="not part of a schedule"):
        from_data({"funcs": {"f": func}})


RENAMES = {"Split": "Cut", "Bound": "Limit", "GuardWithIf": "Guarded", "ADD": "PLUS", "UINT": "UNSIGNED"}
EDITS = [
    ("ir/schedule.py", "    old: str\n    outer: str\n", "    outer: str\n    old: str\n"),
    ("ir/schedule.py", "    tail: Tail = Tail.Auto\n", "    tail: Tail = Tail.RoundUp\n    hint: int = 0\n"),
    ("lock_format.py", 'tail="Auto"', 'tail="Auto", hint="0"'),
    (
        "ir/schedule.py",
        "    hoist: Level | None = None\n",
        "    pinned: bool = False\n    hoist: Level | None = None\n",
    ),
    ("lock_format.py", '        "hoist"', '        "pinned": Key("pinned", "False"),\n        "hoist"'),
    ("ir/algorithm.py", "    name: str\n    min: Expr\n", "    min: Expr\n    name: str\n"),
    ("ir/algorithm.py", "    buffers: tuple[BufferParam, ...]\n", "    buffers: tuple\n    rank: int = 0\n"),
    ("lock_format.py", '"func", "buffers"', '"func", "buffers", rank="0"'),
    ("ir/expr.py", "    SUB = auto()\n    MUL = auto()\n", "    MUL = auto()\n    SUB = auto()\n"),
    ("ir/schedule.py", "    fold_forward: bool", "    forwards: bool"),
    ("lock_format.py", "fold_forward=", "forwards="),
    ("sample.py", "fold_forward=", "forwards="),
]


def test_renaming_reordering_and_extending_the_ir_changes_no_file(tmp_path):
    copy = tmp_path / "farm/compiler"
    source = Path(farm.__file__).with_name("compiler")
    shutil.copytree(source / "ir", copy / "ir", ignore=shutil.ignore_patterns("__pycache__"))
    for path in (*source.glob("*.py"), sample.__file__):
        shutil.copy(path, copy)
    (tmp_path / "farm/__init__.py").touch()
    for name, old, new in EDITS:
        text = (copy / name).read_text()
        assert text.count(old) == 1, old
        (copy / name).write_text(text.replace(old, new))
    for path in copy.rglob("*.py"):
        tokens = tokenize.generate_tokens(io.StringIO(path.read_text()).readline)
        path.write_text(tokenize.untokenize((kind, RENAMES.get(text, text)) for kind, text, *_ in tokens))
    command = [sys.executable, "-m", "farm.compiler.sample"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == STORED
