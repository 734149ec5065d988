"""Publishing loses no file, leaks no secret, and releases nothing partial or unchecked."""

import contextlib
import io
import json
import zipfile
from types import SimpleNamespace

import pytest

from farm.execute.check.result import Check
from farm.manifest import read_manifest
from farm.project import UsageError
from farm.publish.checks import cannot_be_checked, why_unchecked
from farm.publish.folder import write_packages
from tests.publish.conftest import Project
from tests.publish.mocks import serving
from tests.publish.servers import PASSWORD, USER

SECRET = "madeUp+Secret"
LOGINS = dict.fromkeys(("TWINE_USERNAME", "MAVEN_USERNAME", "ORAS_USER"), USER)
LOGINS |= dict.fromkeys(("TWINE_PASSWORD", "MAVEN_PASSWORD", "ORAS_PASS", "NPM_TOKEN"), PASSWORD)
TWO = [{"source": "luma.py", "name": "first"}, {"source": "luma.py", "name": "second"}]


def empty_registry(request):
    is_known = request.method != "GET" or request.path in ("/simple/", "/v2/")
    return (200, "", {"Location": "/upload"}) if is_known else (404, "")


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["SHA256SUMS", "pypi/a-1.whl", ".written-by-farm.json"])
def test_a_file_in_the_way_of_a_package_is_kept(tmp_path, name):
    (tmp_path / "pypi").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match=f"{name} is not as farm wrote it"):
        write_packages(tmp_path, {"pypi/a-1.whl": b"one"})
    assert contents(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize("member", ["a/provenance.json", "a/mine.py"])
def test_with_no_record_the_checksums_count_only_if_they_list_a_package_of_farms(tmp_path, member):
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr(member, "{}")
    write_packages(tmp_path, {"pypi/a-1.whl": wheel.getvalue(), "maven/a-1.pom": b"one"})
    (tmp_path / ".written-by-farm.json").unlink()
    before = contents(tmp_path)
    with contextlib.suppress(UsageError):
        write_packages(tmp_path, {"pypi/a-2.whl": b"two"})
    after = {"pypi/a-2.whl", "SHA256SUMS", ".written-by-farm.json"} if "provenance" in member else before.keys()
    assert contents(tmp_path).keys() == after


def test_a_package_that_the_user_changed_is_theirs(tmp_path):
    write_packages(tmp_path, {"pypi/a-1.whl": b"one", "pypi/b-1.whl": b"one"})
    write_packages(tmp_path, {"pypi/a-1.whl": b"again", "pypi/b-1.whl": b"one"})
    (tmp_path / "pypi/a-1.whl").write_bytes(b"signed")
    with pytest.raises(UsageError, match=r"a-1\.whl"):
        write_packages(tmp_path, {"pypi/a-1.whl": b"again"})
    write_packages(tmp_path, {"pypi/a-2.whl": b"two"})
    assert contents(tmp_path / "pypi") == {"a-1.whl": b"signed", "a-2.whl": b"two"}


@pytest.mark.parametrize(
    "registry",
    [
        f"{{type: pypi, url: 'https://me:{SECRET}@example.com/'}}",
        f"{{type: pypi, url: 'https://me:{SECRET}/more@example.com/'}}",
        f"{{type: pypi, url: 'https://{SECRET.replace('+', '')}/more@example.com/'}}",
        f"{{type: pypi, url: 'https://example.com:{SECRET}/'}}",
        f"{{type: pypi, url: 'https://[{SECRET}]/'}}",
        f"{{type: pypi, url: 'https://example.com/?token={SECRET}'}}",
        f"{{type: pypi, url: 'https://example.com/', index: 'https://{SECRET}@example.com/'}}",
        f"{{type: pypi, url:https://example.com/{SECRET}}}",
        f"{{type: pypi, url: 'https://example.com/', token:{SECRET}}}",
        f"{{type: 'pypi https://example.com/{SECRET}', url: example.com}}",
    ],
)
def test_a_refused_url_is_not_quoted(tmp_path, registry):
    (tmp_path / "g.py").touch()
    (tmp_path / "pipeline.yaml").write_text(f"generators: [{{source: g.py}}]\npublish: [{registry}]")
    with pytest.raises(UsageError, match=r"pipeline\.yaml:2: ") as refusal:
        read_manifest(tmp_path / "pipeline.yaml")
    assert "madeup" not in str(refusal.value).lower()


def test_a_token_in_the_path_is_never_shown_even_if_the_registry_repeats_it(tmp_path):
    def echoing(request):
        if request.method == "GET":
            return (200, "") if request.path.endswith(("/simple/", "/v2/")) else (404, {})
        quoted = SECRET.replace("+", "%2B")
        return 400, {
            "error": f"No room at {request.path} for {SECRET} or t%2F{quoted}, {request.headers['Authorization']}"
        }

    with serving(echoing) as server:
        listed = [{"type": kind, "url": f"{server.url}/t/{SECRET}/"} for kind in ("pypi", "npm", "maven", "oci")]
        targets = ["x86-64-linux", "wasm-32-wasmrt-wasm_simd128", "arm-64-android"]
        project = Project(tmp_path, LOGINS, targets=targets, generators=[{"source": "luma.py"}], publish=listed)
        report = project.farm("publish", status=1)
    assert report["error"].count("No room at") == 4
    assert {upload["url"] for upload in report["uploads"]} == {f"{server.url}/..."}
    shown = [project.stderr, json.dumps(report), *(path.read_text() for path in tmp_path.glob("farm-out/report.*"))]
    assert len(shown) == 4 and not any("madeup" in text.lower() for text in shown)


def test_a_filter_publishes_only_the_packages_that_it_leaves_whole(tmp_path):
    with serving(empty_registry) as server:
        listed = [{"type": kind, "url": server.url} for kind in ("pypi", "maven", "oci")]
        targets = ["x86-64-linux-avx2", "x86-64-linux", "arm-64-linux", "arm-64-android", "x86-64-android"]
        project = Project(tmp_path, LOGINS, targets=targets, generators=TWO, publish=listed)
        for filters in (["-g", "first"], ["-t", "x86-64-linux-avx2"], ["-t", "arm-64-android"]):
            report = project.farm("publish", *filters, status=1)
            assert "nothing was published" in report["error"] and not server.requests
            assert project.packages("*/*") == project.packages("*/imaging-0.0.0.dev0[-.]*") != []

        report = project.farm("publish", "-t", "x86-64-linux-avx2", "-t", "arm-64-linux", "-t", "*-android")
        wheel = "imaging-1.10-py3-none-manylinux_2_17_aarch64.whl"
        maven = [f"imaging-1.10{ending}" for ending in (".aar", "-sources.jar", ".pom")]
        assert [upload["file"] for upload in report["uploads"]] == [wheel, *maven]
        assert sum("lacks first for x86-64-linux and 1 more" in warning for warning in report["warnings"]) == 2
        everything = {upload["file"]: upload["sha256"] for upload in project.farm("publish", "--dry-run")["uploads"]}
        assert all(everything[upload["file"]] == upload["sha256"] for upload in report["uploads"])
    members = zipfile.ZipFile(project.packages(f"pypi/{wheel}")[0]).namelist()
    assert sum(name.endswith(".so") and not name.endswith(".abi3.so") for name in members) == 2


@pytest.mark.parametrize(
    ("target", "check", "is_held_back"),
    [
        ("x86-64-linux", Check("passed", runner="native"), False),
        ("x86-64-linux", Check("skipped", "nothing on this machine can run it"), True),  # as on a Mac
        ("x86-64-windows", Check("skipped", "nothing on this machine can run it"), True),
        ("x86-64-linux", Check("passed", runner="native", versions={"wide": {"status": "skipped"}}), True),
        ("arm-64-ios", Check("skipped", "nothing on this machine can run it"), False),
        ("arm-64-osx", Check("skipped", "no Mac is connected", runner="from-a-plugin"), True),
    ],
)
def test_only_what_no_machine_could_check_goes_unchecked(target, check, is_held_back):
    job = SimpleNamespace(target=target, check=check)
    assert (bool(why_unchecked(job)) and not cannot_be_checked(job)) == is_held_back


@pytest.mark.parametrize("target", ["arm-64-linux-opencl", "x86-64-linux-avx512_sapphirerapids-fma4,x86-64-linux"])
def test_a_library_with_code_that_never_ran_is_held_back(tmp_path, target):
    with serving(empty_registry) as server:
        keys = {"targets": [target, "arm-64-osx"], "generators": [{"source": "luma.py"}]}
        project = Project(tmp_path, LOGINS, publish=[{"type": "pypi", "url": server.url}], **keys)
        report = project.farm("publish", status=1)
        assert report["error"].startswith(f"luma for {target} was not checked") and "\n" not in report["error"]
        assert any("arm-64-osx have never run" in warning for warning in report["warnings"])
        assert {request.method for request in server.requests} == {"GET"}
        assert [upload["status"] for upload in project.farm("publish", "--allow-unchecked")["uploads"]] == [
            "uploaded"
        ] * 2
