"""Matches the words of the command line with a pipeline's arguments, and guards the files that it must not write."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path

from farm.build.job import Job
from farm.build.report.records import shortened
from farm.project import UsageError, scalar_sample, suggest
from farm.running.records import Arguments, Interface, Port

_PICTURES = (".png", ".jpg", ".jpeg")


def parse_words(words: Sequence[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for word in words:
        name, _, value = word.partition("=")
        if name in values:
            raise UsageError(f"`{name}` is given twice. Remove one.")
        values[name] = os.path.expanduser(value)
    return values


def match(
    job: Job, interface: Interface, values: Mapping[str, str], func: str | None, sizes: Mapping[str, tuple[int, ...]]
) -> tuple[Arguments, list[str]]:
    """Also gives a note on each argument that was left out. Raises UsageError, which lists the pipeline's own."""
    inputs = [port for port in interface.ports if port.kind != "output"]
    outputs = [port for port in interface.ports if port.kind == "output"]
    if func is not None:
        if func not in interface.funcs:
            raise UsageError(f"{job.name} has no Func `{func}`. {suggest(func, interface.funcs, 'Funcs')}")
        if len(own := interface.funcs[func]) == len(outputs) == 1 and own[0].name not in values:
            values = {own[0].name if name == outputs[0].name else name: text for name, text in values.items()}
        outputs = list(own)
    ports = {port.name: port for port in (*inputs, *outputs)}

    def refuse(problem: str) -> UsageError:
        return UsageError(f"{problem}\nThe arguments of {job.name} are:\n{_listed(ports.values(), job.entry.inputs)}")

    for name, text in values.items():
        if name not in ports:
            near = "".join(f" Did you mean `{each}`?" for each in get_close_matches(name, ports, n=1))
            raise refuse(f"there is no argument `{name}`.{near}" if text else f"`{name}` is not ARGUMENT=VALUE.")
        if problem := _unsuitable(ports[name], text):
            raise refuse(f"cannot use `{name}={text}`: {problem}")
    unset = [port for port in inputs if port.name not in values]
    missing = [port.name for port in unset if port.name not in job.entry.inputs and port.stated is None]
    unwritten = [port.name for port in outputs if port.name not in values]
    if missing := missing + (unwritten if len(unwritten) == len(outputs) else []):
        raise refuse(f"{', '.join(f'`{name}`' for name in missing)} {'is' if len(missing) == 1 else 'are'} missing.")
    notes = [f"{port.name} is {_fallback(port, job.entry.inputs)}." for port in unset]
    notes += [f"{name} is not written. To keep it, add {name}=FILE." for name in unwritten]
    given = ({port.name: values[port.name] for port in some if port.name in values} for some in (inputs, outputs))
    return Arguments(next(given), next(given), sizes, func), notes


def fit(job: Job, interface: Interface, values: Mapping[str, str], func: str | None) -> int:
    """Gives 2 if the job can run with these, 1 if it has at least their names, and otherwise 0."""
    try:
        match(job, interface, values, func, {})
    except UsageError:
        return int(values.keys() <= {port.name for port in (*interface.ports, *interface.funcs.get(func or "", ()))})
    return 2


def _unsuitable(port: Port, text: str) -> str | None:
    if not text:
        return "it has no value."
    if port.kind == "scalar":
        return None if scalar_sample(text) is not None else f"it is {_scalar(port)}. Give it a number."
    suffixes = (*_PICTURES, ".npy") if port.rank in (2, 3) else (".npy",)
    if not text.lower().endswith(suffixes):
        return f"it is a buffer of {_dimensions(port)}. Give it a file that ends in {' or '.join(suffixes)}."
    if port.kind == "output" or os.path.isfile(text):
        return None
    folder = os.path.dirname(text)
    names = sorted(os.listdir(folder or ".")) if os.path.isdir(folder or ".") else []
    beside = [os.path.join(folder, name) for name in names if name.lower().endswith(suffixes)]
    return f"there is no such file. {suggest(text, beside, 'such files there')}"


def _scalar(port: Port) -> str:
    return f"a scalar of {port.type}"


def _dimensions(port: Port) -> str:
    return f"{port.type} in {port.rank} dimension{'s' * (port.rank != 1)}"


def _fallback(port: Port, samples: Mapping[str, str]) -> str | None:
    if port.name in samples:
        return f"{samples[port.name]}, from the manifest"
    return None if port.stated is None else f"{port.stated:g}, from the generator"


def _listed(ports: Collection[Port], samples: Mapping[str, str]) -> str:
    rows = []
    for port in ports:
        word = f"{port.name}={'NUMBER' if port.kind == 'scalar' else 'FILE'}"
        what = _scalar(port) if port.kind == "scalar" else f"an {port.kind} of {_dimensions(port)}"
        fallback = port.kind != "output" and _fallback(port, samples)
        rows.append((word, f"{what}; by default {fallback}" if fallback else what))
    width = max(len(word) for word, _ in rows)
    return "\n".join(f"  {word:{width}}  {what}" for word, what in rows)


def guard(written: Iterable[tuple[str, str]], read: Iterable[str]) -> None:
    """Raises UsageError unless each (name, path) is a file of its own, by any spelling or link, that is not `read`."""
    taken = {_identity(path): f"the input {shortened(path)}" for path in read}
    for name, path in written:
        if (identity := _identity(path)) in taken:
            raise UsageError(f"cannot write {name} to {path}: that would replace {taken[identity]}. Name another file.")
        if os.path.exists(path) and not os.path.isfile(path):
            raise UsageError(f"cannot write {name} to {path}: it is not a plain file. Name another.")
        if not (above := next(filter(os.path.exists, Path(os.path.realpath(path)).parents))).is_dir():
            raise UsageError(f"cannot write {name} to {path}: {shortened(str(above))} is not a folder. Name another.")
        taken[identity] = f"the output {name}"


def _identity(path: str) -> object:
    # Resolved first, as it is when it is written: `absent/../photo.png` names no file until then.
    try:
        status = os.stat(path := os.path.realpath(path))
    except OSError:
        return path
    return status.st_dev, status.st_ino
