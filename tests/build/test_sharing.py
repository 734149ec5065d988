import contextlib
import shutil
import subprocess
import time

import fsspec
import pytest
import s3fs

from tests.publish.servers import free_port

SECRET = "not-a-real-secret"


def s3_variables(port, secret=SECRET):
    variables = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": secret, "AWS_EC2_METADATA_DISABLED": "true"}
    return variables | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "NO_PROXY": "127.0.0.1"}


@pytest.fixture(scope="module")
def s3(tmp_path_factory, need):
    """MinIO, with the bucket `team`. Gives its port and a client."""
    need(program := shutil.which("minio"), "minio")
    folder, port = tmp_path_factory.mktemp("minio"), free_port()
    environment = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
    environment |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_CI_CD": "1"}
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", str(folder / "data")]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            client = s3fs.S3FileSystem(
                key="tester", secret=SECRET, endpoint_url=f"http://127.0.0.1:{port}", use_listings_cache=False
            )
            for _ in range(60):
                with contextlib.suppress(Exception):
                    client.mkdir("team")
                    break
                time.sleep(0.5)
            yield port, client
        finally:
            server.kill()


def project(new_workspace, amount=3):
    workspace = new_workspace()
    workspace.write("amount.py", f"N = {amount}")
    workspace.generator("imports", "N", "from amount import N")
    workspace.generator("plain")
    workspace.manifest("imports", "plain")
    return workspace


def statuses(jobs):
    return [job["status"] for job in jobs.values()]


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_a_team_shares_what_is_the_same_and_nothing_else(new_workspace, tmp_path, request, kind):
    shared = {"FARM_SHARED_CACHE": str(tmp_path)}
    if kind == "s3":
        port, client = request.getfixturevalue("s3")
        shared = {"FARM_SHARED_CACHE": "s3://team/cache", **s3_variables(port)}
    first = project(new_workspace)
    built = first.build()
    assert statuses(first.build(**shared)) == ["cached", "cached"], "what was built before is shared too"
    second = project(new_workspace)
    fetched = second.build(**shared)
    assert (statuses(fetched), second.report["warnings"]) == (["cached", "cached"], [])
    assert [(job["artifacts"], job["check"]) for job in fetched.values()] == [
        (job["artifacts"], job["check"]) for job in built.values()
    ]

    system, root = (client, "team/cache") if kind == "s3" else (fsspec.filesystem("file"), tmp_path)
    for name, entry in system.cat(f"{root}/builds/entries/*").items():
        if built["plain"]["artifacts"][2]["sha256"].encode() in entry:
            system.pipe_file(name, entry[:-1] + b"?")
    rebuilt = project(new_workspace, amount=4).build(**shared)
    assert statuses(rebuilt) == ["built", "built"]
    assert rebuilt["plain"]["artifacts"] == built["plain"]["artifacts"]
    assert statuses(project(new_workspace, amount=4).build(**shared)) == ["cached", "cached"], "it was mended"


@pytest.mark.parametrize("fault", ["refused", "down", "no bucket", "no such scheme"])
def test_a_store_that_fails_costs_one_warning(new_workspace, s3, fault):
    port = free_port() if fault == "down" else s3[0]
    url = {"no bucket": "s3://nobody/cache", "no such scheme": "nothing://me:wrong-secret@127.0.0.1/x"}.get(fault)
    workspace = project(new_workspace)
    variables = s3_variables(port, "wrong-secret" if fault == "refused" else SECRET)
    assert statuses(workspace.build("-g", "plain", "--shared-cache", url or "s3://team/x", **variables)) == ["built"]
    (warning,) = workspace.report["warnings"]
    assert "the shared cache" in warning and "secret" not in warning + workspace.stderr


@pytest.mark.parametrize(
    "url",
    [
        "http://{place}/cache?token=hush",
        "http://{place}/hush/cache#hush",
        "http://hush@{place}/cache",
        "http://{place}/cache?to=a@b&sig=hush%20hush",
        "nostore://key:hush/with+slash@{place}/cache",
        "simplecache::http://me:hush@{place}/",
        "http://me:hush@[{place}/",
        "http:/me:hush@{place}/cache",
        "me:hush@{place}/cache",
    ],
)
def test_no_part_of_a_stores_url_is_shown(workspace, url):
    workspace.generator("plain")
    workspace.manifest("plain")
    workspace.environment["FARM_SHARED_CACHE"] = url.format(place=f"127.0.0.1:{free_port()}")
    workspace.build("--no-check", NO_PROXY="127.0.0.1")
    assert "the shared cache" in workspace.report["warnings"][0]
    said = [workspace.stderr, *(path.read_text() for path in workspace.folder.glob("farm-out/report.*"))]
    workspace.build(verb="cache")
    assert "hush" not in "".join([*said, workspace.stderr, str(workspace.report)])


def test_two_builds_use_one_cache_and_one_output_at_once(workspace):
    workspace.generator("plain")
    workspace.manifest({"source": "plain.py", "matrix": {"add": [1, 2, 3, 4]}})
    one, other = [workspace.finish(process) for process in [workspace.start(), workspace.start()]]
    assert [job["artifacts"] for job in one.values()] == [job["artifacts"] for job in other.values()]
    assert statuses(workspace.build("-o", "elsewhere")) == ["cached"] * 4
