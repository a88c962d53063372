"""kube-scheduler's extender messages, in both forms. No model is built per node."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import orjson

from extender.core.pod import Pod
from extender.core.policies.preemption import Victims
from extender.records.base import Json
from extender.scheduler.verbs.bind import BindRequest
from extender.scheduler.verbs.filter import FilterResult

MOST_NODES = 50_000
MOST_VALUES = 3_000_000  # Each takes up to 150 bytes once parsed, however short its text.
_MOST_KEYS = 64
_STRIDE = 256
_PRIORITIES = range(-(2**31), 2**31)
_LONGEST_NAME = 253
_WRONG_SHAPE = (TypeError, AttributeError, KeyError, ValueError, OverflowError, RecursionError)

ReadPod = Callable[[Json], Pod | None]


class BadRequest(Exception):
    """The request is not what kube-scheduler sends. Nothing was changed."""


class NodesRequest(NamedTuple):
    pod: Pod | None  # None if it wants nothing that we manage.
    names: list[str]
    nodes: list[Json] | None  # Whole nodes, if that is how they came and so must go back.


class PreemptRequest(NamedTuple):
    pod: Pod | None
    candidates: dict[str, Victims]


def read_nodes_request(body: bytes, read_pod: ReadPod, *, gpus: bool = True) -> NodesRequest:
    """Without `gpus`, a gang's member that asks for none is read too."""
    message = _envelope(body)
    pod, names, nodes = _pod(message, read_pod, gpus=gpus), message.get("nodenames"), None
    if names is None:
        try:
            nodes = message["nodes"]["items"] or []
            names = [node["metadata"]["name"] for node in nodes]
        except _WRONG_SHAPE as error:
            raise BadRequest("the request needs NodeNames, or Nodes with named items") from error
    if not isinstance(names, list) or not set(map(type, names)) <= {str}:
        raise BadRequest("the nodes' names must be a list of strings")
    _limit_nodes(names)
    return NodesRequest(pod, names, nodes)


def filter_reply(request: NodesRequest, verdict: FilterResult) -> Json:
    reply: Json = {"FailedNodes": {}, "FailedAndUnresolvableNodes": {}, "Error": ""}
    if request.nodes is None:
        reply["NodeNames"] = list(verdict.passed)
    else:
        passed = set(verdict.passed)
        reply["Nodes"] = {"items": [n for n in request.nodes if n["metadata"]["name"] in passed]}
    resolvable, unresolvable = reply["FailedNodes"], reply["FailedAndUnresolvableNodes"]
    for reason, names in verdict.refused.items():
        failed = resolvable if reason.eviction_may_help else unresolvable
        # The scheduler puts a count in front, and "3 4 GPUs free" would not read well.
        failed.update(dict.fromkeys(names, f"node(s): {reason.text}"))
    return reply


def prioritize_reply(request: NodesRequest, grades: Mapping[str, int]) -> list[Json]:
    return [{"Host": name, "Score": grades.get(name, 0)} for name in dict.fromkeys(request.names)]


def read_bind_request(body: bytes) -> BindRequest:
    message = _envelope(body)
    keys = ("PodNamespace", "PodName", "PodUID", "Node")
    return BindRequest(*(_name(message.get(key.lower()), key) for key in keys))


async def read_preempt_request(body: bytes, read_pod: ReadPod) -> PreemptRequest:
    """It can name every node of the fleet, so other calls are let in between."""
    message = _envelope(body)
    pod = _pod(message, read_pod)
    by_node = message.get("nodenametometavictims") or message.get("nodenametovictims") or {}
    try:
        _limit_nodes(by_node)
        candidates = {}
        for number, (node, victims) in enumerate(by_node.items(), 1):
            uids = tuple(map(_victim_uid, victims.get("Pods") or ()))
            candidates[node] = Victims(uids, int(victims.get("NumPDBViolations") or 0))
            if number % _STRIDE == 0:
                await asyncio.sleep(0)
    except _WRONG_SHAPE as error:
        raise BadRequest("each candidate node needs Pods, a list of victims with UIDs") from error
    return PreemptRequest(pod, candidates)


def preempt_reply(candidates: Mapping[str, Victims]) -> Json:
    return {
        "NodeNameToMetaVictims": {
            node: {
                "Pods": [{"UID": uid} for uid in victims.uids],
                "NumPDBViolations": victims.budget_violations,
            }
            for node, victims in candidates.items()
            if victims.uids  # One empty list would fail the whole attempt.
        }
    }


def _limit_nodes(names: Collection[str]) -> None:
    if len(names) > MOST_NODES:
        raise BadRequest(f"the request names {len(names)} nodes; the limit is {MOST_NODES}")


def _envelope(body: bytes) -> Json:
    # Every item of a list or an object follows one of these marks.
    if len(body) > MOST_VALUES and sum(map(body.count, b",[{")) > MOST_VALUES:
        raise BadRequest(
            f"the request has more than {MOST_VALUES:,} values; "
            "set nodeCacheCapable: true in the scheduler's configuration"
        )
    try:
        message = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise BadRequest(f"the request is not JSON: {error}") from error
    if not isinstance(message, dict):
        raise BadRequest("the request must be a JSON object")
    if len(message) > _MOST_KEYS:
        raise BadRequest(f"the request has {len(message)} keys, so is not one of kube-scheduler's")
    return {key.lower(): value for key, value in message.items()}  # Go ignores the case too.


def _pod(message: Json, read_pod: ReadPod, *, gpus: bool = True) -> Pod | None:
    obj = message.get("pod")
    if not isinstance(obj, dict) or not isinstance(obj.get("spec"), dict):
        raise BadRequest("the request needs a Pod, with metadata and a spec")
    try:
        pod = read_pod(obj)
        if pod is None or (gpus and not (pod.size or pod.demand.problem)):
            return None
        _check(pod)
    except _WRONG_SHAPE as error:
        raise BadRequest(f"Pod is not a Kubernetes pod: {error!r:.200}") from error
    return pod


def _check(pod: Pod) -> None:
    """The API server would have refused these, and the background loops count on that."""
    _name(pod.uid, "Pod.metadata.uid")
    _name(pod.name, "Pod.metadata.name")
    _name(pod.namespace, "Pod.metadata.namespace")
    hash((pod.constraints.node_rules, pod.constraints.terms, pod.volume_claims, pod.gang))
    if pod.priority not in _PRIORITIES:
        raise BadRequest("Pod.spec.priority must fit in 32 bits")
    texts = (pod.owner, pod.nominated, pod.unschedulable, *pod.labels.values())
    if not all(text is None or isinstance(text, str) for text in texts):
        raise BadRequest("the Pod's labels, owner, nominated node and conditions must be text")


def _victim_uid(victim: Json) -> str:
    return _name(victim.get("UID") or victim["metadata"]["uid"], "a victim's UID")


def _name(value: Any, what: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= _LONGEST_NAME or value in (".", ".."):
        raise BadRequest(f"{what} must be a name of 1 to {_LONGEST_NAME} characters")
    return value
