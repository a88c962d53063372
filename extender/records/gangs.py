"""Finds the gang that a pod belongs to. It sees every pod in the cluster, so it stays cheap."""

from collections.abc import Collection, Mapping

from extender.core.membership import Gang
from extender.records.base import Json

NAME = "fabricfit.io/gang"
SIZE = "fabricfit.io/gang-size"
OWN_PARTITION = "fabricfit.io/own-partition"

FABRICFIT, LEADER_WORKER_SET, KUEUE, COSCHEDULING = (
    "fabricfit",
    "leaderworkerset",
    "kueue",
    "coscheduling",
)
SIZE_KEYS = {
    FABRICFIT: SIZE,
    LEADER_WORKER_SET: "leaderworkerset.sigs.k8s.io/size",
    KUEUE: "kueue.x-k8s.io/pod-group-total-count",
    COSCHEDULING: SIZE,
}
BAD_SIZE = 0
"""The size of a gang whose pod states one that is not a positive whole number."""

_SET_NAME = "leaderworkerset.sigs.k8s.io/name"
_GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"
_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
_KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
_FAST_ADMISSION = "kueue.x-k8s.io/pod-group-fast-admission"
_POD_GROUP = "scheduling.x-k8s.io/pod-group"
_NAME_KEYS = frozenset([NAME, _SET_NAME, _KUEUE_GROUP, _POD_GROUP])
_LONGEST_NAME = 253
_MOST_DIGITS = 9


def read_gang(obj: Json, infer: Collection[str] = ()) -> Gang | None:
    metadata = obj.get("metadata") or {}
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    namespace = metadata.get("namespace") or "default"
    if labels.keys().isdisjoint(_NAME_KEYS) and annotations.keys().isdisjoint(_NAME_KEYS):
        return None
    # People put these keys in either place.
    stated = {key: value.strip() for key, value in {**labels, **annotations}.items() if value}
    name, source = _name(stated)
    if not name:
        return None
    size = _size(stated.get(SIZE_KEYS[source], stated.get(SIZE)))
    own_partition = stated.get(OWN_PARTITION, "").lower() == "true"
    if size == 1 and source == LEADER_WORKER_SET and not own_partition:
        return None
    # Kueue's fast admission is for groups whose first pod runs before the others are created.
    leader = stated.get(_WORKER_INDEX) == "0" or stated.get(_FAST_ADMISSION) == "true"
    return Gang(f"{namespace}/{name[:_LONGEST_NAME]}", size, source, leader, own_partition)


def _name(stated: Mapping[str, str]) -> tuple[str | None, str]:
    if name := stated.get(NAME):
        return name, FABRICFIT
    # Before Kueue, which labels these pods too but does not tell the leader apart.
    if (name := stated.get(_SET_NAME)) and (index := stated.get(_GROUP_INDEX)):
        return f"{name}-{index}", LEADER_WORKER_SET
    if name := stated.get(_KUEUE_GROUP):
        return name, KUEUE
    return stated.get(_POD_GROUP), COSCHEDULING


def _size(text: str | None) -> int | None:
    if text is None:
        return None
    return int(text) if text.isdecimal() and len(text) <= _MOST_DIGITS else BAD_SIZE
