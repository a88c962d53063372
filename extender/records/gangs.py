"""Finds the gang that a pod belongs to. It sees every pod in the cluster, so it stays cheap."""

from collections.abc import Collection
from functools import partial

from extender.core.membership import Gang
from extender.records import gang_conventions as conventions
from extender.records.base import Json
from extender.records.gang_conventions import (
    COSCHEDULING,
    FABRICFIT,
    FINDERS,
    GANG_BY,
    KUEUE,
    LABELS,
    LEADER_WORKER_SET,
    LONGEST_NAME,
    OWNER,
    RAY,
    SIZE,
    Finder,
    Group,
    PodMetadata,
)
from extender.records.gang_topology import (
    COMPLETION_INDEX,
    DOMAIN,
    ORDINAL,
    WORKER_INDEX,
    BadAnnotation,
    exclusive_label,
    pinned_by_kueue,
    read_topology,
    whole_number,
)

__all__ = [
    "BAD_SIZE",
    "COSCHEDULING",
    "LEADER_WORKER_SET",
    "OWN_PARTITION",
    "SIZE_KEYS",
    "check_gang_by",
    "pinned_by_kueue",
    "read_gang",
]

OWN_PARTITION = "fabricfit.io/own-partition"
SIZE_KEYS = {
    FABRICFIT: SIZE,
    LEADER_WORKER_SET: "leaderworkerset.sigs.k8s.io/size",
    KUEUE: "kueue.x-k8s.io/pod-group-total-count",
    COSCHEDULING: SIZE,
}
BAD_SIZE = 0
"""The size of a gang whose pod states one that is not a positive whole number."""

_KEYS = conventions.DECLARING_KEYS | {GANG_BY}
_KINDS = f"{', '.join(sorted(FINDERS))} or {LABELS}:KEY,KEY"
_UNGROUPED = "pod"
_PREFIXES = tuple(
    f"{source}/"
    for source in (
        *FINDERS,
        *(FABRICFIT, LEADER_WORKER_SET, COSCHEDULING, LABELS, _UNGROUPED),
        *(conventions.KUBERNETES, conventions.VOLCANO),
    )
)


def read_gang(obj: Json, infer: Collection[str] = (), resource: str = "") -> Gang | None:
    """`infer` has passed `check_gang_by`. `resource` is the device the pod asks for, if any."""
    metadata, spec = obj.get("metadata") or {}, obj.get("spec") or {}
    if (
        _KEYS.isdisjoint(metadata.get("labels") or ())
        and _KEYS.isdisjoint(metadata.get("annotations") or ())
        and "schedulingGroup" not in spec
        and not (infer and resource)
    ):
        return None
    owners = metadata.get("ownerReferences") or ()
    controller: Json = next((owner for owner in owners if owner.get("controller")), {})
    pod = PodMetadata(conventions.read_stated(metadata), controller, spec)
    namespace, name = metadata.get("namespace") or "default", metadata.get("name", "")
    try:
        group = _find_group(pod, infer, resource)
    except BadAnnotation as error:
        return Gang(f"{namespace}/{_UNGROUPED}/{name}", None, FABRICFIT, problem=str(error))
    if group is None:
        return None
    gang = _gang(namespace, name, pod, group)
    if gang.size == 1 and gang.source == LEADER_WORKER_SET and not gang.own_partition:
        return None
    try:
        domain, segment, segment_size = read_topology(pod, group, bool(resource))
    except BadAnnotation as error:
        return gang._replace(problem=str(error))
    return gang._replace(domain=domain, segment=segment, segment_size=segment_size)


def check_gang_by(text: str) -> str:
    """A kind of fabricfit.io/gang-by in its one spelling. Raises ValueError for any other text."""
    kind, colon, rest = text.partition(":")
    kind = kind.strip().lower()
    keys = sorted(set(rest.replace(",", " ").split()))
    if kind == LABELS and keys:
        return f"{LABELS}:{','.join(keys)}"
    if kind in FINDERS and not colon:
        return kind
    raise ValueError(f"{text!r:.40} is no way to find a gang; use {_KINDS}")


def _find_group(pod: PodMetadata, infer: Collection[str], resource: str) -> Group | None:
    if text := pod.stated.get(GANG_BY):
        if text.lower() == "none":
            return None
        kind, group = _asked_group(pod, text)
    elif declared := conventions.declared_group(pod):
        return declared
    else:
        kind, group = _inferred_group(pod, infer)
    if group is None or not pod.stated.keys().isdisjoint(group.size_keys):
        return group
    # A launcher or a head with no GPUs may come early, late or never, so no owner's size counts it.
    if not resource:
        return None
    source = group.size_source and group.size_source._replace(
        resource=resource, gang_by=kind, inferred=kind in infer
    )
    return group._replace(size_source=source)


def _asked_group(pod: PodMetadata, text: str) -> tuple[str, Group | None]:
    try:
        kind = check_gang_by(text)
    except ValueError:
        raise BadAnnotation(f"has {GANG_BY} {text!r:.40}; set it to none, {_KINDS}") from None
    finder = _finder(kind)
    group = finder.find(pod)
    if group is None and not (kind == RAY and conventions.is_lone_ray_pod(pod)):
        raise BadAnnotation(
            f"has {GANG_BY} {kind!r:.200}, but its pod lacks {finder.needs}; correct that, or "
            f"put {conventions.NAME} and {SIZE} in its place"
        )
    return kind, group


def _inferred_group(pod: PodMetadata, infer: Collection[str]) -> tuple[str, Group | None]:
    if conventions.is_kueue_stateful_set(pod):
        return "", None
    labels = (kind for kind in infer if kind not in FINDERS)
    for kind in (*labels, *(kind for kind in FINDERS if kind in infer)):
        if kind == OWNER and pod.controller.get("kind") not in ("Job", "StatefulSet"):
            continue
        if group := _finder(kind).find(pod):
            return kind, group
    return "", None


def _finder(kind: str) -> Finder:
    if kind in FINDERS:
        return FINDERS[kind]
    keys = kind.partition(":")[2].split(",")
    return Finder(partial(conventions.by_labels, keys=keys), "one of those labels")


def _gang(namespace: str, pod_name: str, pod: PodMetadata, group: Group) -> Gang:
    name = group.name[:LONGEST_NAME] if group.since_0_1 else group.name[: 2 * LONGEST_NAME]
    # A name that users typed keeps its bare form, unless it could pass for another convention's.
    bare = group.source == FABRICFIT and not name.startswith(_PREFIXES)
    size, problem = None, None
    if size_key := next((key for key in group.size_keys if key in pod.stated), None):
        size = whole_number(pod.stated[size_key]) or BAD_SIZE
    if size == BAD_SIZE:
        problem = (
            f'has a bad size on pod {pod_name}; set {size_key} to the number of pods, such as "4"'
        )
    source = None if size_key else group.size_source
    return Gang(
        key=f"{namespace}/{name}" if bare else f"{namespace}/{group.source}/{name}",
        size=size,
        source=group.source,
        leader=_is_leader(pod),
        exclusive_label=exclusive_label(pod),
        own_partition=pod.stated.get(OWN_PARTITION, "").lower() == "true",
        problem=problem,
        size_source=source,
        counts_succeeded=source is None or source.kind == "PodGroup",
        domain_is_stated=DOMAIN in pod.stated,
        former_key=f"{namespace}/{name}" if group.since_0_1 and not bare else None,
    )


def _is_leader(pod: PodMetadata) -> bool:
    stated = pod.stated
    if WORKER_INDEX in stated:
        return stated[WORKER_INDEX] == "0"
    if conventions.jobset_exclusive_label(pod):
        return stated.get(COMPLETION_INDEX) == "0"
    if pod.controller.get("kind") == "StatefulSet":
        return stated.get(ORDINAL) == "0"  # By default each pod waits for the one before it.
    # Kueue's fast admission is for groups whose first pod runs before the others are created.
    return stated.get(conventions.KUEUE_FAST_ADMISSION) == "true"


def read_gang_by_list(text: str) -> list[str]:
    """Separated by commas. Every word after `labels:` is one of its keys, so it comes last."""
    kinds, found, keys = text.partition("labels:")
    words = [*kinds.replace(",", " ").split(), *([found + keys] if found else [])]
    return [check_gang_by(word) for word in words]
