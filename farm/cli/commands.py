"""The commands and their options. Each imports what it needs when it runs."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import signal
import sys
import traceback
from collections.abc import Iterator
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from farm import __version__
from farm.compiler.errors import HalideError
from farm.project import CxxOptions, UsageError

if TYPE_CHECKING:
    from farm.build.report.records import Report
    from farm.build.run import BuildRequest
    from farm.running.run import RunReport

JOB_FAILED, BAD_USAGE, INTERRUPTED = 1, 2, 130

app = typer.Typer(
    help="Compile Halide generators into fast, checked libraries for many processors.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Generators = Annotated[
    list[str] | None,
    typer.Option("-g", "--generator", metavar="NAME", help="Only this generator. Repeatable; takes * and ?."),
]
Targets = Annotated[
    list[str] | None,
    typer.Option("-t", "--target", metavar="TARGET", help="Only this target. Repeatable; takes * and ?."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout, and all else on stderr.")]
Manifest = Annotated[Path, typer.Argument(help="The manifest, or its folder.")]
Output = Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Where to write.")]
Cluster = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", envvar="RAY_ADDRESS", help="A Ray cluster, or `local` for a private one."),
]
Devices = Annotated[
    list[str] | None,
    typer.Option(
        "--device",
        metavar="URL",
        help="A phone or board: ssh://[USER@]HOST[:PORT] or adb://[SERIAL]. Repeatable. The default is FARM_DEVICES.",
    ),
]
SharedCache = Annotated[
    str | None, typer.Option(metavar="FOLDER|URL", help="A team's cache. The default is FARM_SHARED_CACHE.")
]
Sizes = Annotated[
    list[str] | None,
    typer.Option("--size", metavar="[NAME=]WxH", help="The outputs' extents, or one buffer's. Repeatable."),
]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"farm {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@contextlib.contextmanager
def _plain_errors(
    as_json: bool, kept: str = "Finished jobs are kept, and the next build does the rest."
) -> Iterator[None]:
    """Any failure becomes a message and an exit status. With --json, stray prints go to stderr."""
    try:
        with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
            yield
        return
    except (UsageError, HalideError) as error:
        message, status = str(error), BAD_USAGE
    except KeyboardInterrupt:
        message, status = f"stopped. {kept}", INTERRUPTED
    except BrokenPipeError:
        raise
    except OSError as error:
        message, status = f"{error.filename or 'farm'}: {error.strerror or error}", JOB_FAILED
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        message, status = f"farm itself failed, at {place}: {error!r}. Please report it.", JOB_FAILED
    from farm.cli.text import printable

    print(printable(message), file=sys.stderr)
    if as_json:
        print(json.dumps({"version": 1, "ok": False, "error": message, "jobs": []}))
    raise typer.Exit(status)


def _finish(report: Report | RunReport, as_json: bool) -> NoReturn:
    if as_json:
        print(report.to_json())
    raise typer.Exit(0 if report.ok else JOB_FAILED)


def _manifest_in(path: Path) -> Path:
    return path / "pipeline.yaml" if path.is_dir() else path


def _device_urls(given: list[str] | None) -> list[str]:
    from farm.plugins.remote import DEVICES_VARIABLE, urls_in

    return given or urls_in(os.environ.get(DEVICES_VARIABLE, ""))


def _request(
    manifest: Path,
    output: Path,
    generators: list[str] | None,
    targets: list[str] | None,
    cluster: str | None,
    devices: list[str] | None,
) -> BuildRequest:
    from farm.build.executors.devices import DeviceRequest
    from farm.build.run import BuildRequest

    asked = DeviceRequest(_device_urls(devices), must_fit=bool(devices))
    return BuildRequest(_manifest_in(manifest), output, generators or (), targets or (), cluster or None, devices=asked)


@app.command()
def build(
    manifest: Manifest = Path("pipeline.yaml"),
    generators: Generators = None,
    targets: Targets = None,
    output: Output = Path("farm-out"),
    cluster: Cluster = None,
    devices: Devices = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Neither use nor keep cached jobs.")] = False,
    no_check: Annotated[bool, typer.Option("--no-check", help="Do not run what is built.")] = False,
    shared_cache: SharedCache = None,
    why: Annotated[bool, typer.Option("--why", help="Say why each job was not taken from the cache.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Build again after each save, until Ctrl-C.")] = False,
    as_json: AsJson = False,
) -> None:
    """Compile, link, run and check each generator for each target."""
    with _plain_errors(as_json):
        from farm.build import run
        from farm.cli.display import BuildDisplay

        if watch and as_json:
            raise UsageError("--json prints one document, and --watch never ends. Read report.json after each build.")
        request = _request(manifest, output, generators, targets, cluster, devices)
        request = replace(request, use_cache=not no_cache, check=not no_check, shared_cache=shared_cache)
        with contextlib.closing(BuildDisplay(why)) as display:
            if watch:
                display.follow(request)
            report = run.build(request, display)
        display.summarise(report, output)
    _finish(report, as_json)


@app.command()
def bench(
    manifest: Manifest = Path("pipeline.yaml"),
    generators: Generators = None,
    targets: Targets = None,
    output: Output = Path("farm-out"),
    cluster: Cluster = None,
    devices: Devices = None,
    sizes: Sizes = None,
    func: Annotated[str | None, typer.Option(metavar="NAME", help="Time this inner Func alone.")] = None,
    seconds: Annotated[float, typer.Option(help="The longest to wait for a job's time to settle.")] = 3.0,
    compare: Annotated[Path | None, typer.Option(metavar="REPORT", help="Flag changes since this report.")] = None,
    as_json: AsJson = False,
) -> None:
    """Build, and then time each pipeline. Sizes come from --size, the samples or the estimates."""
    with _plain_errors(as_json):
        from farm.cli.measuring import MeasurementDisplay, check_seconds
        from farm.cli.text import parse_sizes
        from farm.measure.run import bench_jobs

        request = _request(manifest, output, generators, targets, cluster, devices)
        with contextlib.closing(MeasurementDisplay()) as display:
            report = bench_jobs(request, display, parse_sizes(sizes or ()), func, check_seconds(seconds), compare)
        display.show_benchmarks(report, output)
    _finish(report, as_json)


@app.command("run")
def run_once(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MANIFEST] ARGUMENT=VALUE...", help="A number, or a PNG, JPEG or .npy file, for each."),
    ] = None,
    generators: Generators = None,
    targets: Annotated[
        list[str] | None, typer.Option("-t", "--target", metavar="TARGET", help="By default, this machine's.")
    ] = None,
    devices: Devices = None,
    func: Annotated[str | None, typer.Option(metavar="NAME", help="Write this inner Func, as NAME=FILE.")] = None,
    sizes: Sizes = None,
    no_findings: Annotated[bool, typer.Option("--no-findings", help="Only write the outputs.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run one pipeline on your files and write its outputs. Then report what wrapped, overflowed or became NaN."""
    with _plain_errors(as_json, "Each output is either written whole or as it was."):
        from farm.cli.running import RunDisplay
        from farm.cli.text import parse_sizes
        from farm.running.run import RunRequest, run

        words, manifest = list(words or ()), Path("pipeline.yaml")
        if words and (os.path.isdir(words[0]) or words[0].lower().endswith((".yaml", ".yml", ".json"))):
            manifest = Path(words.pop(0))
        asked, display = RunRequest(words, func, parse_sizes(sizes or ()), not no_findings), RunDisplay()
        report = run(_request(manifest, Path(), generators, targets, None, devices), asked, display)
        display.conclude(report)
    _finish(report, as_json)


class Measure(StrEnum):
    time = "time"
    cycles = "cycles"
    count = "count"  # type: ignore[assignment]


@app.command()
def tune(
    manifest: Manifest = Path("pipeline.yaml"),
    generators: Generators = None,
    targets: Targets = None,
    output: Output = Path("farm-out"),
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="The wall time for each job. They pool it.")] = 60.0,
    cluster: Cluster = None,
    devices: Devices = None,
    shared_cache: SharedCache = None,
    sizes: Sizes = None,
    core: Annotated[str | None, typer.Option(metavar="NAME", help="Rank by a model of this core: cortex-a55.")] = None,
    rank_by: Annotated[Measure | None, typer.Option(help="The default is the first that can be had.")] = None,
    as_json: AsJson = False,
) -> None:
    """Search for faster schedules by measuring them, write farm.lock, and build. A later run carries on."""
    with _plain_errors(as_json, "Finished trials are kept, and the next `farm tune` carries on from them."):
        from farm.cli.text import parse_sizes
        from farm.cli.tuning import TuningDisplay, check_budget, probe_for
        from farm.tune import run

        request = replace(_request(manifest, output, generators, targets, cluster, devices), shared_cache=shared_cache)
        with contextlib.closing(TuningDisplay()) as display:
            report = run.tune(
                request, check_budget(budget), parse_sizes(sizes or ()), probe_for(rank_by, core), display
            )
        display.show(report, output)
    _finish(report, as_json)


@app.command()
def package(
    manifest: Manifest = Path("pipeline.yaml"),
    generators: Generators = None,
    targets: Targets = None,
    output: Output = Path("farm-out"),
    cluster: Cluster = None,
    devices: Devices = None,
    as_json: AsJson = False,
) -> None:
    """Build, and then make wheels, an npm package, an AAR, C archives and an XCFramework, as the targets allow."""
    with _plain_errors(as_json):
        from farm.cli.publishing import PublishingDisplay
        from farm.publish import run

        request = _request(manifest, output, generators, targets, cluster, devices)
        with contextlib.closing(PublishingDisplay()) as display:
            report = run.package(request, display)
        display.show(report, output)
    _finish(report, as_json)


@app.command()
def publish(
    manifest: Manifest = Path("pipeline.yaml"),
    generators: Generators = None,
    targets: Targets = None,
    output: Output = Path("farm-out"),
    cluster: Cluster = None,
    devices: Devices = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would go where, and upload nothing.")] = False,
    unchecked: Annotated[bool, typer.Option("--allow-unchecked", help="Even if a check was skipped.")] = False,
    as_json: AsJson = False,
) -> None:
    """Build and package, and then upload whatever the manifest's registries lack."""
    with _plain_errors(as_json, "The next `farm publish` sends only what is missing."):
        from farm.cli.publishing import PublishingDisplay
        from farm.publish import run

        request = _request(manifest, output, generators, targets, cluster, devices)
        with contextlib.closing(PublishingDisplay()) as display:
            report = run.publish(request, display, display.announce, dry_run, unchecked)
        display.show(report, output)
    _finish(report, as_json)


class ScheduleKind(StrEnum):
    manual = "manual"
    auto = "auto"
    tuned = "tuned"


@app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": ["--help"]}
)
def generate(
    context: typer.Context,
    source: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A generator's file.")],
    depfile: Annotated[Path | None, typer.Option(metavar="FILE", help="List what it read there, for make.")] = None,
    schedule: Annotated[ScheduleKind | None, typer.Option(help="As in a manifest. The default is the best.")] = None,
    lock: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, metavar="FILE", help="In place of the nearest farm.lock."),
    ] = None,
    tolerance: Annotated[float | None, typer.Option(help="The relative error to allow where floats feed.")] = None,
    no_check: Annotated[bool, typer.Option("--no-check", help="Do not run what is built.")] = False,
    cxx_source: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, metavar="FILE", help="More C++ for the generator. Repeatable."),
    ] = None,
    include_dir: Annotated[
        list[Path] | None,
        typer.Option(exists=True, file_okay=False, metavar="DIR", help="A folder of its headers. Repeatable."),
    ] = None,
    cxx_flag: Annotated[
        list[str] | None, typer.Option(metavar="WORD", help="A word for its compiler, such as -DTAPS=5. Repeatable.")
    ] = None,
) -> None:
    """Compile and check one generator for a build system, with Halide's flags: -g NAME -o DIR target=T."""
    with _plain_errors(as_json=False, kept="Nothing was written."):
        from farm.build.generate import GenerateSettings, tolerance_of
        from farm.cli import generating

        cxx = CxxOptions(*(tuple(map(str, words or ())) for words in (cxx_source, include_dir, cxx_flag)))
        allowed = tolerance_of(tolerance)
        settings = GenerateSettings(schedule.value if schedule else None, lock, allowed, not no_check, cxx)
        generating.generate(source, context.args, settings, depfile)


@app.command()
def cmake() -> None:
    """Print the folder to give CMake as Farm_DIR, for farm_add_library()."""
    print(Path(__file__).parent.parent / "cmake")


class Sampler(StrEnum):
    thread = "thread"
    timer = "timer"


@app.command()
def profile(
    manifest: Manifest = Path("pipeline.yaml"),
    generators: Generators = None,
    targets: Targets = None,
    output: Output = Path("farm-out"),
    cluster: Cluster = None,
    devices: Devices = None,
    sizes: Sizes = None,
    sampler: Annotated[Sampler, typer.Option(help="What takes the samples: a thread, or a signal.")] = Sampler.thread,
    seconds: Annotated[float, typer.Option(help="How long to run each job.")] = 2.0,
    as_json: AsJson = False,
) -> None:
    """Build, and then find each Func's share of the time and memory. Sizes are chosen as for bench."""
    with _plain_errors(as_json):
        from farm.cli.measuring import MeasurementDisplay, check_seconds
        from farm.cli.text import parse_sizes
        from farm.measure.run import profile_jobs

        request = _request(manifest, output, generators, targets, cluster, devices)
        with contextlib.closing(MeasurementDisplay()) as display:
            report = profile_jobs(request, display, parse_sizes(sizes or ()), sampler.value, check_seconds(seconds))
        display.show_profiles(report, output)
    _finish(report, as_json)


@app.command()
def explain(
    manifest: Manifest = Path("pipeline.yaml"),
    generators: Generators = None,
    targets: Targets = None,
    views: Annotated[
        list[str] | None,
        typer.Option(
            "--show", metavar="VIEW", help="nest (the default), schedule, graph, stmt, llvm or asm. Repeatable."
        ),
    ] = None,
    after: Annotated[str | None, typer.Option(metavar="PASS", help="Show the code as it is after this pass.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the loop nest, schedule, lowered code, LLVM IR or assembly, and what costs speed."""
    with _plain_errors(as_json):
        from farm.build.run import BuildRequest
        from farm.cli.measuring import show_explanations
        from farm.measure.run import explain_jobs

        request = BuildRequest(_manifest_in(manifest), generators=generators or (), targets=targets or ())
        jobs = explain_jobs(request, views or (), after)
        if not as_json:
            show_explanations(jobs)
    is_ok = all(job["error"] is None for job in jobs)
    if as_json:
        print(json.dumps({"version": 1, "ok": is_ok, "jobs": jobs}, indent=1))
    raise typer.Exit(0 if is_ok else JOB_FAILED)


@app.command("targets")
def list_targets(
    manifest: Annotated[Path | None, typer.Argument(help="List this manifest's targets, not examples.")] = None,
    generators: Generators = None,
    targets: Targets = None,
    devices: Devices = None,
    as_json: AsJson = False,
) -> None:
    """List what can be built, and run here or on the devices, and what to install for the rest."""
    with _plain_errors(as_json):
        from farm.build.targets import survey_targets
        from farm.cli.display import show_targets
        from farm.plugins.discovery import broken_plugins

        path, urls = manifest and _manifest_in(manifest), _device_urls(devices)
        found, attached, faults = survey_targets(path, generators or (), targets or (), urls)
        warnings = broken_plugins() + faults
        if not as_json:
            show_targets(found, attached, warnings)
    if as_json:
        listed = {"targets": list(map(asdict, found)), "devices": list(map(asdict, attached))}
        print(json.dumps({"version": 1, "ok": True, "warnings": warnings, **listed}, indent=1))


@app.command()
def cache(
    manifest: Annotated[Path | None, typer.Argument(help="Say which of this manifest's jobs are cached.")] = None,
    generators: Generators = None,
    targets: Targets = None,
    trim: Annotated[str | None, typer.Option(metavar="SIZE", help="Keep this much of what was used last.")] = None,
    older_than: Annotated[float | None, typer.Option(metavar="DAYS", help="Remove what was not used since.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove the jobs named, or else all but the trials.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what the cache holds, or trim it."""
    with _plain_errors(as_json, "The cache is still sound."):
        from farm.build.run import BuildRequest
        from farm.cli.caching import show_cache, tend

        request = BuildRequest(
            _manifest_in(manifest or BuildRequest.manifest), generators=generators or (), targets=targets or ()
        )
        found = tend(request if manifest or generators or targets else None, trim, older_than, clear)
        if not as_json:
            show_cache(found)
    if as_json:
        print(json.dumps({"version": 1, "ok": True, **found}, indent=1))


@app.command()
def init(
    manifest: Annotated[Path, typer.Argument(help="The project's folder, or its manifest.")] = Path("pipeline.yaml"),
    generators: Annotated[
        list[str] | None, typer.Option("-g", "--generator", metavar="NAME", help="Repeatable.")
    ] = None,
    targets: Annotated[list[str] | None, typer.Option("-t", "--target", metavar="TARGET", help="Repeatable.")] = None,
    as_json: AsJson = False,
) -> None:
    """Start a project that builds: a generator, its manifest and a schema for editors."""
    with _plain_errors(as_json):
        from farm.cli.text import printable
        from farm.starter import start_project

        path = manifest if manifest.suffix.lower() in (".yaml", ".yml") else manifest / "pipeline.yaml"
        files = list(map(str, start_project(path, generators or (), targets or ())))
        named = "" if path == Path("pipeline.yaml") else f" {shlex.quote(str(manifest))}"
        print(printable(f"Wrote {', '.join(files)}. Now run: farm build{named}"))
    if as_json:
        print(json.dumps({"version": 1, "ok": True, "files": files}))


@app.command()
def schema() -> None:
    """Print the manifest's JSON Schema, for editors."""
    from farm.starter import SCHEMA

    print(SCHEMA.read_text(encoding="utf-8"), end="")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app(prog_name="farm")
