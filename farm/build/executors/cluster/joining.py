"""Joins a Ray cluster, and asks how it is. This holds all that farm takes from Ray's inner modules."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import ray
from ray._private import services
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.node import Node as RayNode
from ray._private.parameter import RayParams
from ray._raylet import GcsClient  # type: ignore[attr-defined]
from ray.core.generated import autoscaler_pb2

from farm.build.executors.cluster.messages import ARCH_LABEL, Kind, View
from farm.build.executors.contract import Node
from farm.cgroups import usable_cores, usable_memory

_GREETING_S, _LOOK_S = 4.0, 20
# Its pages cost nothing until they are used. When it is nearly full, Ray has every worker collect its garbage.
_STORE_BYTES = max(min(usable_memory() // 8, 4 << 30), 128 << 20)
_QUIETLY = {"log_to_driver": False, "logging_level": logging.ERROR}


class Refused(Exception):
    """The text says why, and what to do."""


@contextlib.contextmanager
def joined(address: str, folder: str, admitted: Callable[[], None]) -> Iterator[Callable[[], View]]:
    """Gives a function that looks at the cluster. Ray keeps its files in the `folder`."""
    with contextlib.ExitStack() as cleanup:
        if address == "local":
            admitted()
            options = {"num_gpus": 0, "include_dashboard": False, "object_store_memory": _STORE_BYTES}
            options["num_cpus"] = usable_cores()
        else:
            address = _greet(address)
            admitted()
            options = _entry_to(address, folder, cleanup)
        cleanup.callback(ray.shutdown)
        ray.init(address, **_QUIETLY, **options)
        head = GcsClient(ray.get_runtime_context().gcs_address)
        yield lambda: _view(head)


def _greet(address: str) -> str:
    """Gives the head's own address, once it has accepted our token and our versions. Ray takes minutes to give up."""
    greeting: Future[tuple[str, bytes | None]] = Future()

    def ask() -> None:
        try:
            ensure_token_if_auth_enabled(create_token_if_missing=False)
            found = services.canonicalize_bootstrap_address(address)
            if found is None:
                raise ConnectionError
            greeting.set_result((found, GcsClient(found).internal_kv_get(b"CLUSTER_METADATA", b"cluster")))
        except Exception as error:
            greeting.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        found, metadata = greeting.result(_GREETING_S)
    except TimeoutError:
        raise Refused(
            "what answers there is not Ray's head. Give the port that its nodes join, usually 6379."
        ) from None
    except Exception as error:
        if "token" in str(error).lower():
            fix = (
                "Put the cluster's in RAY_AUTH_TOKEN or ~/.ray/auth_token. If it has none, set RAY_AUTH_MODE=disabled."
            )
            raise Refused(f"it did not accept our token, or we have none. {fix}") from None
        if address == "auto":
            raise Refused("none is running on this machine. Give its HOST:PORT, or use `--cluster local`.") from None
        raise
    _require_same_versions(json.loads(metadata or b"{}"))
    return found


def _require_same_versions(head: dict[str, str]) -> None:
    if (theirs := head.get("ray_version", ray.__version__)) != ray.__version__:
        raise Refused(f"Ray is {theirs} there and {ray.__version__} here. Run `pip install ray=={theirs}`.")
    try:
        if "python_version" in head:
            ray._private.utils.check_version_info(head, "")
    except RuntimeError:
        ours = ".".join(map(str, sys.version_info[:3]))
        raise Refused(f"Python is {head['python_version']} there and {ours} here. Install the same on both.") from None


def _entry_to(address: str, folder: str, cleanup: contextlib.ExitStack) -> dict[str, Any]:
    """Ray admits a driver only through a node on its own machine. Any but the head might leave, so we start our own.

    Gives the options of `ray.init` that choose it.
    """
    here = services.find_node_ids()
    if any(
        each.is_head_node and each.node_id.hex() in here for each in GcsClient(address).get_all_node_info().values()
    ):
        return {}
    own_address = services.get_node_ip_address(address)
    params = RayParams(
        gcs_address=address,
        node_ip_address=own_address,
        temp_dir=folder,
        num_cpus=0,
        num_gpus=0,
        object_store_memory=_STORE_BYTES,
        include_log_monitor=False,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
    )
    try:
        node = RayNode(params, head=False, shutdown_at_exit=False, spawn_reaper=True)
    except Exception:
        fix = f"Check that {os.path.dirname(folder)} has room, and that the head can reach {own_address}."
        raise Refused(f"a Ray node would not start on this machine. {fix}") from None
    cleanup.callback(node.kill_all_processes, check_alive=False, allow_graceful=True)
    return {"_temp_dir": folder, "_node_ip_address": own_address}


def _view(head: Any) -> View:
    status = autoscaler_pb2.GetClusterStatusReply.FromString(head.get_cluster_status(timeout_s=_LOOK_S))
    hosts = {each["NodeID"]: each["NodeManagerHostname"] for each in ray.nodes() if each["Alive"]}
    states, serving = status.cluster_resource_state.node_states, (autoscaler_pb2.RUNNING, autoscaler_pb2.IDLE)
    nodes = []
    for state in states:
        id_, has = state.node_id.hex(), dict(state.total_resources)
        if id_ in hosts and state.status in serving and (cores := int(has.get("CPU", 0))):
            name, label = f"{hosts[id_]}/{id_[-8:]}", state.labels.get(ARCH_LABEL, "")
            busy = max(cores - int(state.available_resources.get("CPU", 0)), 0)
            nodes.append(Node(id_, name, cores, has.get("memory", 0), label, has.get("GPU", 0), busy))
    can_grow = any(state.instance_id for state in states)  # which an autoscaler gives to its nodes
    return View(tuple(sorted(nodes, key=lambda node: node.name)), can_grow, _refused(status))


def _refused(status: Any) -> frozenset[Kind]:
    """An autoscaler also calls infeasible what is left over once it has started all the nodes of a kind that it may."""
    verdict, asked = status.autoscaling_state, Counter[Kind]()
    for each in status.cluster_resource_state.pending_resource_requests:
        asked[_kind_of(each.request)] += each.count
    is_growing = verdict.pending_instance_requests or verdict.pending_instances
    infeasible = Counter(map(_kind_of, verdict.infeasible_resource_requests))
    return frozenset(
        kind for kind, count in infeasible.items() if asked[kind] and (count >= asked[kind] or not is_growing)
    )


def _kind_of(request: Any) -> Kind:
    constraints = (each for selector in request.label_selectors for each in selector.label_constraints)
    labels = frozenset(value for each in constraints if each.label_key == ARCH_LABEL for value in each.label_values)
    return Kind(labels, int(request.resources_bundle.get("GPU", 0)), int(request.resources_bundle.get("memory", 0)))
