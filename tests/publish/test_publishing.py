import base64
import json
import shutil
import tarfile
import zipfile

import pytest
import requests

from farm.conformance import PackagerChecks, PublisherChecks
from tests.publish.conftest import Project
from tests.publish.servers import PASSWORD, USER, free_port


def statuses(report):
    found = {}
    for upload in report["uploads"]:
        found.setdefault(upload["type"], set()).add(upload["status"])
    return {kind: "/".join(sorted(each)) for kind, each in found.items()}


def everywhere(status):
    return dict.fromkeys(("pypi", "npm", "maven", "oci"), status)


def test_a_dry_run_lists_what_is_sent_and_a_second_run_sends_nothing(published):
    assert [upload | {"status": "uploaded"} for upload in published.planned] == published.sent
    assert {upload["file"] for upload in published.sent} == {path.name for path in published.packages("*/*")}
    assert statuses(published.farm("publish")) == everywhere("already there")


def test_packages_are_the_same_bytes_from_a_fresh_build_elsewhere(published, tmp_path, shared_cache):
    other = Project(tmp_path)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/toolchain").symlink_to(shared_cache / "toolchain")
    report = other.farm("package", FARM_CACHE=str(tmp_path / "cache"), PYTHONHASHSEED="5", TZ="Asia/Tokyo")
    assert {job["status"] for job in report["jobs"]} == {"built"}
    assert sorted(each["sha256"] for each in report["packages"]) == sorted(each["sha256"] for each in published.sent)


def test_each_package_has_its_licence_and_provenance(published):
    paths = [path for path in published.packages("*/*") if path.suffix not in (".pom", ".jar", ".json")]
    for path in paths:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                members = {name.rpartition("/")[2]: archive.read(name) for name in archive.namelist()}
        else:
            with tarfile.open(path) as archive:
                members = {each.name.rpartition("/")[2]: archive.extractfile(each).read() for each in archive}
        assert members["LICENSE"] == b"Free for tests.\n" and members["SHA256SUMS"]
        for library in json.loads(members["provenance.json"])["libraries"]:
            is_apples = any(word in library["target"] for word in ("osx", "ios"))
            assert library["check"]["status"] == ("skipped" if is_apples else "passed")
            assert (len(library["source_sha256"]), library["schedule"]) == (64, "manual")
        assert not any(str(published.folder).encode() in contents for contents in members.values())
    assert len(paths) == 20


def test_nothing_is_sent_until_all_is_well_and_other_bytes_are_refused(small, tmp_path):
    source = (small.folder / "luma.py").read_text()
    (small.folder / "luma.py").write_text(source.replace("red + green", "red + gren"))
    assert "uploads" not in small.farm("publish", status=1)
    (small.folder / "luma.py").write_text(source)

    absent = dict.fromkeys(("TWINE_PASSWORD", "NPM_TOKEN", "MAVEN_PASSWORD", "ORAS_PASS"), "")
    for environment, words in ((absent, "there are no credentials"), (dict.fromkeys(absent, "wrong"), "was refused")):
        report = small.farm("publish", status=1, **environment)
        assert [words in line for line in report["error"].splitlines()] == [True] * 4, report["error"]
    assert statuses(small.farm("publish", "--dry-run", **absent)) == everywhere("would upload")

    listed = small.keys["publish"]
    small.change(publish=[*listed, *({**each, "url": f"http://127.0.0.1:{free_port()}/x"} for each in listed)])
    report = small.farm("publish", status=1)
    assert ["cannot reach" in line for line in report["error"].splitlines()] == [True] * 4, report["error"]
    assert statuses(report) == everywhere("not sent")

    small.change(publish=listed)
    assert statuses(small.farm("publish")) == everywhere("uploaded")
    (small.folder / "luma.py").write_text(source.replace("77, 150", "76, 151"))
    report = small.farm("publish", status=1)
    assert report["error"].count("already published with other bytes") == 4
    assert all("conflict" in status and "uploaded" not in status for status in statuses(report).values())


def test_a_second_run_finishes_what_a_failure_left(small, registries, tmp_path):
    """npm fails at the upload itself, and Maven holds a file whose POM never came."""
    (tmp_path / "bin").mkdir()
    (fake := tmp_path / "bin/npm").write_text(
        f'#!/bin/sh\n[ "$1" = publish ] && exit 9\nexec {shutil.which("npm")} "$@"\n'
    )
    fake.chmod(0o755)
    small.farm("package")
    (aar,), name = small.packages("maven/*.aar"), small.keys["package"]["name"]
    url = f"{registries['maven']}/{name}/{name}/2.0.0/{aar.name}"
    requests.put(url, aar.read_bytes(), auth=(USER, PASSWORD)).raise_for_status()

    report = small.farm("publish", status=1, PATH=f"{tmp_path / 'bin'}:{small.environment['PATH']}")
    assert statuses(report) == everywhere("uploaded") | {"npm": "failed", "maven": "already there/uploaded"}
    assert statuses(small.farm("publish")) == everywhere("already there") | {"npm": "uploaded"}


def test_credentials_come_from_each_ecosystems_own_file(small, registries, credentials):
    basic = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    files = {
        ".pypirc": f"[team]\nrepository = {registries['pypi']}/\nusername = {USER}\npassword = {PASSWORD}\n",
        ".npmrc": f"{registries['npm'][5:]}/:_authToken={credentials['NPM_TOKEN']}\n",
        ".m2/settings.xml": f'<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><servers><server><id>127.0.0.1</id>'
        f"<username>{USER}</username><password>${{env.SECRET}}</password></server></servers></settings>",
        ".docker/config.json": json.dumps({"auths": {registries["oci"].split("/")[2]: {"auth": basic}}}),
    }
    for name, text in files.items():
        (small.home / name).parent.mkdir(exist_ok=True)
        (small.home / name).write_text(text)
    small.environment = {name: value for name, value in small.environment.items() if name not in credentials}
    small.change(package=small.keys["package"] | {"scope": "@team", "version": "3.0rc1"})
    assert statuses(small.farm("publish", SECRET=PASSWORD)) == everywhere("uploaded")


def test_jobs_never_see_credentials_and_an_unchecked_library_is_held_back(small, tmp_path):
    # With weights of its own, it does not find another test's check in the cache.
    source = (small.folder / "luma.py").read_text().replace("77, 150", "78, 149")
    source += "import os\nprint(dict(os.environ), open('/proc/self/environ').read())\n"
    (small.folder / "luma.py").write_text(source)
    small.change(targets=["arm-64-linux"], publish=small.keys["publish"][:1])
    report = small.farm("publish", status=1, PATH=str(tmp_path))
    assert "FARM_CACHE" in report["jobs"][0]["printed"] and "TWINE" not in report["jobs"][0]["printed"]
    assert "install qemu-user" in report["error"] and statuses(report) == {"pypi": "not sent"}
    assert statuses(small.farm("publish", "--allow-unchecked", PATH=str(tmp_path))) == {"pypi": "uploaded"}


@pytest.mark.parametrize(
    ("keys", "kind", "words"),
    [
        ({"package": {"name": "json", "version": "1"}}, "pypi", "could not import a package named `json`"),
        ({"package": {"name": "a", "version": "1.x"}}, "pypi", "not a Python version"),
        ({"package": {"name": "a", "version": "1.2.3.4"}, "targets": ["wasm32-wasi"]}, "npm", "npm has no version"),
        ({}, "maven", "it takes an Android target"),
        ({"targets": ["x86-64-android", "x86-64-android-avx2"]}, "maven", "join them with a comma"),
    ],
)
def test_a_package_that_cannot_be_made_names_its_registrys_line(tmp_path, keys, kind, words):
    plain = {"targets": ["x86-64-linux"], "generators": [{"source": "luma.py"}]}
    project = Project(tmp_path, publish=[{"type": kind, "url": "http://127.0.0.1:1/"}], **plain | keys)
    error = project.farm("publish", status=2)["error"]
    assert error.startswith("pipeline.yaml:") and words in error


def test_an_earlier_versions_packages_make_way_and_other_files_stay(tmp_path):
    project = Project(tmp_path, targets=["x86-64-linux"], generators=[{"source": "luma.py"}])
    project.farm("package")
    (project.packages("pypi")[0] / "mine.txt").write_text("kept")
    project.change(package={"name": "imaging", "version": "2"})
    project.farm("package")
    assert [path.name for path in project.packages("pypi/*")] == [
        "imaging-2-py3-none-manylinux_2_17_x86_64.whl",
        "mine.txt",
    ]


class TestConformance(PackagerChecks, PublisherChecks):
    @pytest.fixture(autouse=True, params=["pypi", "npm", "maven", "oci"])
    def each_type(self, request, registries, credentials, monkeypatch):
        self.type, self.url = request.param, registries[request.param]
        self.targets = [{"npm": "wasm-32-wasmrt", "maven": "arm-64-android"}.get(self.type, "x86-64-linux")]
        for name, value in credentials.items():
            monkeypatch.setenv(name, value)
