"""Ray's own autoscaler, with its provider of local nodes, and the KubeRay example that configures one."""

import contextlib
import json
import platform
import secrets
import subprocess
import sys

import kubernetes_validate
import psutil
import yaml

from benchmarks.cluster.hosts import ROOT
from tests.build.test_hosts import EVERYWHERE, Driver, network, until  # noqa: F401

HEAD_ID = "f" * 51 + "00000"


def node_type(most, label=None, **resources):
    resources = {"CPU": 1, "object_store_memory": 80 << 20, **resources}
    labels = {"farm/arch": label} if label else {}
    return {"resources": resources, "labels": labels, "node_config": {}, "min_workers": 0, "max_workers": most}


CONFIGURATION = {
    "cluster_name": "local",
    "provider": {
        "type": "external",  # `fake_multinode` would read its defaults from a file that Ray's wheel lacks
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "gcs_address": "head:6379",
        "head_node_id": HEAD_ID,
        "launch_multiple": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    **{key: {} for key in ("auth", "file_mounts")},
    **{
        f"{step}_commands": [] for step in ("setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    },
    "cluster_synced_files": [],
    "idle_timeout_minutes": 0.1,
    "max_workers": 8,
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": node_type(0, CPU=0),
        "own": node_type(2, platform.machine()),
        "dsp": node_type(1, "hexagon"),
        "unwanted": node_type(1, "riscv"),
    },
}


def test_a_cluster_with_no_workers_grows_by_kind_and_shrinks(network, workspace, qemu):  # noqa: F811
    head, token = network.host("head"), {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    head.environment |= token | {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1"}
    head.environment |= {"RAY_CLOUD_INSTANCE_ID": HEAD_ID, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID}
    head.run(
        f"{EVERYWHERE}echo {{}} > ray_bootstrap_config.yaml; echo '{json.dumps(CONFIGURATION)}' > nodes.yaml\n"
        "AUTOSCALER_UPDATE_INTERVAL_S=1 ray start --head --port 6379 --num-cpus 0 --autoscaling-config nodes.yaml"
    )

    def workers():
        """The kind of each, by its id."""
        found = {}
        for process in head.processes():
            with contextlib.suppress(psutil.Error, KeyError):
                if process.name() == "raylet":
                    found[process.environ()["RAY_CLOUD_INSTANCE_ID"]] = process.environ()["RAY_NODE_TYPE_NAME"]
        return {id_: kind for id_, kind in found.items() if id_ != HEAD_ID}

    assert not workers()
    workspace.generator("plain")
    many = {"source": "plain.py", "matrix": {"add": list(range(24))}}
    on_dsp = {"source": "plain.py", "name": "on_dsp", "targets": ["hexagon-32-noos-hvx"]}
    workspace.manifest(many, on_dsp, {"source": "plain.py", "name": "greedy", "memory": "900TB"})
    driver = Driver(network, workspace, token)
    building, started = driver.start(), {}
    until(lambda: started.update(workers()) or building.poll() is not None)
    jobs = driver.finish(building, status=1)

    assert "memory" in jobs.pop("greedy")["error"]
    assert {job["check"]["status"] for job in jobs.values()} == {"passed"}
    assert sorted(started.values()) == ["dsp", "own", "own"]
    on_own = {job["node"] for name, job in jobs.items() if name != "on_dsp"}
    assert len(on_own) >= 2 and driver.report["activity"]["limits"]["no nodes"] > 0
    until(lambda: not workers())
    assert network.packets_for_elsewhere() == 0


# The fields of KubeRay 1.5's types that are not Kubernetes' own. Its definition is in no package that we could install.
KUBERAY_FIELDS = {
    "spec": {"enableInTreeAutoscaling", "autoscalerOptions", "headGroupSpec", "workerGroupSpecs", "rayVersion"},
    "autoscalerOptions": {"version", "idleTimeoutSeconds", "upscalingMode", "env", "resources"},
    "headGroupSpec": {"template", "rayStartParams", "labels", "resources"},
    "workerGroupSpecs": {"groupName", "replicas", "minReplicas", "maxReplicas", "labels", "rayStartParams", "template"},
}


def test_the_kuberay_example_is_valid_and_offers_both_processors():
    cluster = yaml.safe_load((ROOT / "examples/kuberay/cluster.yaml").read_text())
    spec, groups = cluster["spec"], cluster["spec"]["workerGroupSpecs"]
    for name, fields in KUBERAY_FIELDS.items():
        parts = groups if name == "workerGroupSpecs" else [spec.get(name, spec)]
        assert all(part.keys() <= fields for part in parts)
    for group in (spec["headGroupSpec"], *groups):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        kubernetes_validate.validate(pod, "1.33", strict=True)

    # In a process of its own, so that Ray is never imported into the tests.
    cluster["metadata"]["namespace"] = "default"
    derive = (
        "from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr as f"
    )
    command = [sys.executable, "-c", f"{derive}; import json; print(json.dumps(f(json.loads(input()))))"]
    printed = subprocess.run(command, input=json.dumps(cluster), text=True, capture_output=True, check=True).stdout
    kinds = json.loads(printed)["available_node_types"]
    machines = {group["groupName"]: group["template"]["spec"]["nodeSelector"]["kubernetes.io/arch"] for group in groups}
    offered = {machines[name]: (kinds[name]["labels"], kinds[name]["min_workers"]) for name in machines}
    assert offered == {"amd64": ({"farm/arch": "x86-64"}, 0), "arm64": ({"farm/arch": "arm-64"}, 0)}
    assert "--platform linux/amd64,linux/arm64" in (ROOT / "examples/kuberay/Dockerfile").read_text()
