"""What is asked of Ray as nodes come and go, with nodes that are made up."""

from dataclasses import replace

import pytest

from farm.build.executors.cluster.messages import Kind, View
from farm.build.executors.cluster.node import EMULATED, NATIVE, UNABLE, Fitness
from farm.build.executors.cluster.placement import Demand, Placement, labels_for
from farm.build.executors.cluster.queues import Queue, load_of
from farm.build.executors.contract import Node, Place, Unplaceable
from farm.project import ManifestTarget

SPECS = ManifestTarget.parse("arm-64-linux").specs
CHECK, COMPILE = (Demand(SPECS, 0, Place(runs_code)) for runs_code in (True, False))
ARM_KIND = Kind(labels_for(SPECS[0]))
X86, ARM, BARE, ODD = (
    Node(name, name, 8, 1e9, label) for name, label in zip("xabo", ("amd64", "arm64", "", ""), strict=True)
)
FITNESS = {
    X86: Fitness(None, [EMULATED]),
    ARM: Fitness(None, [NATIVE]),
    BARE: Fitness(None, [UNABLE]),
    ODD: Fitness("odd"),
}


def placed(*nodes, placement=None, **view):
    placement = placement or Placement()
    placement.see(View(nodes, **view))
    for node in nodes:
        placement.learn(node, SPECS, FITNESS[node])
    return placement


def test_nodes_are_ruled_out_so_that_a_new_one_qualifies():
    placement, new = placed(X86, BARE, ODD), Node("n", "n", 8, 1e9, "amd64")
    for demand, expected in ((CHECK, [X86, new]), (COMPILE, [X86, BARE, new])):
        assert list(filter(placement.route(demand).needs.are_met_by, (X86, BARE, ODD, new))) == expected


def test_what_a_new_node_did_before_it_was_known_counts_only_if_it_was_fit_to():
    route = (placement := placed(X86, ARM, BARE, ODD)).route(CHECK)
    assert [placement.accepts(node.id, CHECK, route) for node in (X86, ARM, BARE, ODD)] == [True, True, False, False]


def test_an_autoscaler_is_asked_for_the_targets_processor_until_it_refuses():
    placement = placed(X86, can_grow=True)
    assert (placement.route(CHECK).needs.kind, placement.route(COMPILE).nodes) == (ARM_KIND, (X86,))
    assert placed(X86, placement=placement, can_grow=True, refused={ARM_KIND}).route(CHECK).nodes == (X86,)
    assert placed(X86).route(CHECK).nodes == (X86,)


def test_a_preempted_node_is_waited_for_though_the_autoscalers_last_word_was_no():
    placement = placed(placement=placed(ARM, can_grow=True), can_grow=True, refused={ARM_KIND, Kind()})
    assert (placement.route(CHECK).needs.kind, placement.route(COMPILE).nodes) == (ARM_KIND, ())


@pytest.mark.parametrize("can_grow", [False, True])
def test_no_more_nodes_are_awaited_where_all_have_another_version(can_grow):
    with pytest.raises(Unplaceable, match="o: odd"):
        placed(ODD, can_grow=can_grow).route(CHECK)


def test_an_empty_cluster_is_waited_for_but_not_for_ever():
    (placement := placed()).give_up_on(placement.route(CHECK).needs.kind)
    with pytest.raises(Unplaceable, match="no node with a CPU"):
        placement.route(CHECK)


def test_timing_nodes_are_avoided_unless_no_other_will_do():
    avoiding = Demand(SPECS, 0, Place(avoids=frozenset("x")))
    assert (placed(X86, BARE).route(avoiding).nodes, placed(X86, ODD).route(avoiding).nodes) == ((BARE,), (X86,))


@pytest.mark.parametrize(
    ("busy", "unfinished", "limit"),
    [
        ((8, 8), 40, "cores"),
        ((0, 8), 40, "some nodes"),
        ((0, 2), 40, "ray"),
        ((0, 2), 2, "few jobs"),
        ((), 9, "no nodes"),
    ],
)
def test_what_holds_up_arm_jobs_is_named(busy, unfinished, limit):
    nodes = [replace(node, busy=count) for node, count in zip((X86, ARM), busy, strict=False)]
    queue = Queue(CHECK, "arm", unfinished=unfinished, route=placed(*nodes).route(CHECK), slots=8 * bool(nodes))
    assert load_of([queue], nodes).limit == limit
