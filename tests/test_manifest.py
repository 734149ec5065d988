import json
from dataclasses import asdict

import pytest

from farm.manifest import MAX_BYTES, read_manifest
from farm.project import ManifestTarget, Package, Project, RegistrySettings, Tolerance, UsageError

FULL = """\
version: 1
targets:
  - host
  - aarch64-linux-android
generators:
  - source: blur.py
    generator: Blur
    name: soft
    params: {radius: 010, mode: no}
    matrix: {taps: [3, 5]}
    targets: [WASM-32-wasmrt]
    schedule: manual
    inputs:
      src: café photo.png
      strength: 0.5
    shapes: {dst: [1920, 1080]}
    tolerance: 1e-3
  - source: blur.py
    params:
package: {name: imaging, version: 1.10, license: MIT}
publish:
  - {type: pypi, url: "https://packages.example.com/"}
"""


@pytest.fixture
def read(tmp_path):
    for name in ("blur.py", "café photo.png"):
        (tmp_path / name).touch()

    def read(text):
        (tmp_path / "pipeline.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_manifest(tmp_path / "pipeline.yaml")

    return read


def test_every_key_is_kept_as_typed(read):
    project = read(FULL)
    full, bare = project.entries
    assert (full.source, full.generator, full.name) == ("blur.py", "Blur", "soft")
    assert full.params == {"radius": "010", "mode": "no"}
    assert full.matrix == {"taps": ["3", "5"]}
    assert [(target.text, target.spec.arch) for target in full.targets] == [("WASM-32-wasmrt", "wasm")]
    assert full.inputs == {"src": "café photo.png", "strength": "0.5"}
    assert full.shapes == {"dst": [1920, 1080]}
    assert full.tolerance == Tolerance(relative=0.001)
    assert full.lines["inputs.strength"] == 15
    assert [target.text for target in bare.targets] == ["host", "aarch64-linux-android"]
    assert bare.params == {}
    assert project.package == Package("imaging", "1.10", "MIT", None)
    assert project.publish == (RegistrySettings("pypi", "https://packages.example.com/"),)


def test_a_project_survives_json(read):
    project = read(FULL)
    assert Project.from_json(json.loads(json.dumps(asdict(project), default=sorted))) == project


def test_source_is_the_only_required_key(read):
    (entry,) = read("generators: [{source: blur.py}]").entries
    assert [target.text for target in entry.targets] == ["host"]


@pytest.mark.parametrize(
    "saved",
    [FULL.replace("\n", "\r\n").encode(), FULL.encode("utf-8-sig"), FULL.encode("utf-16"), FULL.rstrip().encode()],
    ids=["crlf", "bom", "utf-16", "no final newline"],
)
def test_how_it_was_saved_makes_no_difference(read, saved):
    assert read(saved) == read(FULL)


def test_anchors_and_merge_keys(read):
    first, second = read(
        "x-usual: &usual {source: blur.py, name: a, tolerance: 0}\ngenerators:\n- *usual\n- {<<: *usual, name: b}"
    ).entries
    assert (first.name, second.name, second.source) == ("a", "b", "blur.py")
    assert second.tolerance == Tolerance(0, 0, 0)


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("version: 1\n", "version: 2\n", 1, "write `version: 1`"),
        ("version: 1\n", "version:\xa01\n", 1, "non-breaking space"),
        ("version: 1\n", "```yaml\n", 1, "code fence"),
        ("generators:", "generatrs:", 5, "Did you mean `generators`?"),
        ("  - host", "  - hsot", 3, "Did you mean host?"),
        ("  - host", "  - x86-64-linux-avx3", 3, "Did you mean x86-64-linux-avx"),
        ("  - host", "  - aarch64-linux-android", 4, "listed twice"),
        ("  - host", "  -", 3, "blank value"),
        ("  - host", "\t- host", 3, "never tabs"),
        ("source: blur.py\n    gen", "sorce: blur.py\n    gen", 6, "Did you mean `source`?"),
        ("source: blur.py\n    gen", "source: bulr.py\n    gen", 6, "Did you mean `blur.py`?"),
        ("source: blur.py\n    gen", "gen", 6, "`source` is missing"),
        ("  - source: blur.py\n    params:\n", "  - blur.py\n", 18, "- source: blur.py"),
        ("name: soft", "generator: again", 8, "already set on line 7"),
        ("name: soft", "name: [a, b]", 8, "single value"),
        ("name: soft", "name: !include x", 8, "`!include`"),
        ("name: soft", "name: *nowhere", 8, "&nowhere"),
        ("name: soft", "package: {}", 8, "top level"),
        ("radius: 010", "taps: 1", 10, "both `params` and `matrix`"),
        ("radius: 010", "radius:2", 9, "blank value"),
        ("[3, 5]", "[]", 10, "empty"),
        ("schedule: manual", "schedule: tunned", 12, "Did you mean `tuned`"),
        ("schedule: manual", "schedule: manaul", 12, "Did you mean `manual`?"),
        ("café photo.png", "cafe photo.png", 14, "Did you mean `café photo.png`?"),
        ("strength: 0.5", "strength: 0,5", 15, "a number such as 0.5"),
        ("[1920, 1080]", "[1920, 0]", 16, "greater than 0"),
        ("[1920, 1080]", "1920x1080", 16, "must be a list"),
        ("tolerance: 1e-3", "tolerance: loose", 17, "valid number"),
        ("tolerance: 1e-3", "tolerance: {step: 2}", 17, "Did you mean `steps`?"),
        ("version: 1.10, ", "", 20, "`version` is missing"),
        ("type: pypi", "type: pipy", 22, "pypi"),
        ("type: pypi", "type: pypi, token: hunter2", 22, "credentials never go"),
        ("https://", "https://me:hunter2@", 22, "credentials never go"),
        ("package:", "---\npackage:", 20, "second YAML document"),
    ],
)
def test_a_mistake_names_its_line_and_the_fix(read, tmp_path, old, new, line, said):
    assert old in FULL
    with pytest.raises(UsageError) as raised:
        read(FULL.replace(old, new, 1))
    (message,) = str(raised.value).splitlines()
    assert message.startswith(f"{tmp_path / 'pipeline.yaml'}:{line}: ")
    assert said in message
    assert "hunter2" not in message


def test_all_the_mistakes_are_listed_at_once(read):
    with pytest.raises(UsageError, match=r"(?s):8: unknown key `nam`.*:16: unknown key `shape`"):
        read(FULL.replace("name: soft", "nam: soft").replace("shapes:", "shape:"))


BOMB = "x-0: &a0 [x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(15))
MATRIX = ", ".join(f"p{n}: [0, 1, 2]" for n in range(200))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (b"", "`generators` is missing"),
        (b"- blur.py", "expected keys and values"),
        (FULL.encode("cp1252"), ":14: this is not plain UTF-8"),
        (BOMB, "aliases expanded"),
        ("generators: &loop [*loop]", "complete `&loop`"),
        ("generators: " + "[" * 100, "nested more than"),
        (f"generators: [{{source: blur.py, matrix: {{{MATRIX}}}}}]", "limit of 20,000 jobs"),
        (b"#" * (MAX_BYTES + 1), "at most 1 MiB"),
    ],
    ids=["empty", "list", "cp1252", "alias bomb", "cycle", "deep", "matrix", "large"],
)
def test_what_is_no_manifest_or_past_a_limit_is_refused(read, text, said):
    with pytest.raises(UsageError, match=said):
        read(text)


def test_targets_between_commas_share_a_library(read):
    project = read("generators: [{source: blur.py}]\ntargets:\n- x86-64-linux-avx2, x86-64-linux")
    (target,) = project.entries[0].targets
    assert [spec.features for spec in target.specs] == [{"avx2"}, set()]
    assert Project.from_json(json.loads(json.dumps(asdict(project), default=sorted))) == project


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("x86-64-linux-sse41,x86-64-linux-avx2", "List the best first"),
        ("arm-64-linux,arm-64-linux-arm_dot_prod", "List the best first"),
        ("x86-64-linux-avx2,arm-64-linux", "matching arch-bits-os"),
        ("wasm-32-wasmrt-wasm_simd128,wasm-32-wasmrt", "Build each target apart"),
        ("x86-64-linux-avx2,", "stray comma"),
    ],
)
def test_targets_that_cannot_share_a_library_are_refused(read, target, said):
    with pytest.raises(UsageError, match=f":3: .*{said}"):
        read(f"generators: [{{source: blur.py}}]\ntargets:\n- {target}")


def test_versions_for_two_vector_lengths_share_a_library():
    target = ManifestTarget.parse("arm-64-linux-sve2-vector_bits_256,arm-64-linux-sve2-vector_bits_128,arm-64-linux")
    assert [spec.vector_bits for spec in target.specs] == [256, 128, 0]
