"""Turns a Node object into the core's node."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from sys import intern

from extender.core.constraints import Taint
from extender.core.layout import Layout
from extender.core.node import NO_TOPOLOGY, Node, Withholder
from extender.core.selector import Selector
from extender.records import withhold
from extender.records.base import BadRecord, Json, read_version, write_time
from extender.records.constraints import read_amounts
from extender.records.holds import read_holds_and_restrictions
from extender.records.moves import read_moves
from extender.records.status import Status
from extender.records.topology import Topology
from extender.records.withheld_by import read_attributions
from extender.runtime.errors import clipped

DOMAIN_LABEL = "nvidia.com/gpu.clique"
_EVERY_NODE = Selector()
_NO_STATUS = Status()
_LONGEST_REASON = 400


def read_node(obj: Json, managed: Selector = _EVERY_NODE, domain_label: str = DOMAIN_LABEL) -> Node:
    """A bad annotation never raises: it becomes the node's `fault`."""
    metadata, spec = obj["metadata"], obj.get("spec") or {}
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    node = Node(
        name=metadata["name"],
        resource_version=read_version(metadata),
        managed=managed.matches(labels),
        domain=labels.get(domain_label) or None,
        taints=tuple(
            Taint(taint["key"], taint.get("value", ""), taint["effect"])
            for taint in spec.get("taints") or ()
        ),
        cordoned=bool(spec.get("unschedulable")),
        labels={intern(key): intern(value) for key, value in labels.items()},
        allocatable=read_amounts((obj.get("status") or {}).get("allocatable")) or None,
        moves=read_moves(annotations),
    )
    if not node.managed:
        return node
    try:
        # Step by step, so that a node at fault is still drawn with all that is known of it.
        layout = _layout(annotations.get(Topology.KEY))
        node = replace(node, layout=layout)
        node = _with_status(node, annotations)
        typed = withhold.read_withheld(annotations.get(withhold.KEY, ""), layout.devices)
        if not typed:
            return node
        withholders = {
            device: Withholder(each.user, write_time(each.at.timestamp()))
            for device, each in read_attributions(annotations, typed, layout.devices).items()
        }
        return replace(node, withheld={**node.withheld, **typed}, withholders=withholders)
    except BadRecord as error:
        return replace(node, fault=str(error))


@lru_cache(maxsize=8192)
def _layout(text: str | None) -> Layout:
    if text is None:
        raise BadRecord(NO_TOPOLOGY)
    return Topology.parse(text).to_layout()


def _with_status(node: Node, annotations: Mapping[str, str]) -> Node:
    status = Status.find(annotations) or _NO_STATUS
    return replace(
        node,
        blocked=clipped(status.blocked, _LONGEST_REASON) if status.blocked else None,
        withheld=status.withheld,
        active=frozenset(status.active),
        activates=status.activates,
        active_only=status.active_only,
        unavailable=status.unavailable,
        reported_allocations=status.held,
        holds_and_restrictions=read_holds_and_restrictions(annotations),
    )
