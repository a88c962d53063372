"""Reads the output of `kubectl get pods -o json`, seeing each pod as `serve` would."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from extender.core.pod import Pod, Workload
from extender.core.words import counted
from extender.records.base import Json, read_time
from extender.records.gangs import read_gang
from extender.records.pods import RESOURCES, read_pod
from extender.runtime.errors import UserError, clipped
from extender.simulate.formats.builder import NEVER_RAN, NO_GPU, STILL_RUNNING, UNEVEN, TraceBuilder
from extender.simulate.formats.sheet import Source
from extender.simulate.trace import HOUR, Task

_COMMAND = "kubectl get pods -A -o json"
_INFERRED = ("jobset", "kubeflow", "ray", "kueue")  # A cluster without fabricfit marks no gangs.
_OPENING = re.compile(r'\s*(\[\s*)?\{\s*["}]')
_NOT_SPACE = re.compile(r"\S")
_GPU_LIKE = re.compile(r"^nvidia\.com/(?!hostdev|rdma|mlnx)|gpu|ascend", re.IGNORECASE)


class Stay(NamedTuple):
    """All that is kept of a pod."""

    number: int  # Where it first comes in the list, from 0.
    workload: Workload
    resource: str
    created: float
    start: float | None
    end: float | None
    priority: int
    movable: bool
    gang: str | None


def is_json(source: Source) -> bool:
    return bool(_OPENING.match(source.open().read(4096)))


def read_pods(source: Source, chosen: Mapping[str, str], builder: TraceBuilder) -> None:
    if chosen.keys() - {"gpus"}:
        raise UserError(f"{source.name} lists pods, for which --column takes only gpus=RESOURCE")
    pods = _Pods(source.name, chosen.get("gpus"))
    pods.read(source.open().read())
    builder.notes.append(
        "Read as Kubernetes pods. Those that had been deleted are not in such a list, so the "
        "cluster may have been busier than the replay."
    )
    if pods.with_claims:
        builder.notes.append(
            f"{counted(pods.with_claims, 'pod')} had ResourceClaims, which do not say in the pod "
            "how many GPUs they hold. They count as having asked for none."
        )
    gangs = defaultdict(list)
    for stay in pods.stays.values():
        if stay is None:
            builder.left_out.add(NO_GPU)
        elif stay.start is None:
            builder.left_out.add(NEVER_RAN)
        elif not pods.is_whole_gpu(stay.resource):
            reason = f"asked for {stay.resource}, which --column gpus={stay.resource} would read"
            builder.left_out.add(reason, stay.workload.size * pods.runtime(stay) / HOUR)
        else:
            gangs[stay.gang or stay.number].append(stay)
    for members in (job for stays in gangs.values() for job in _jobs(stays)):
        largest = max(members, key=lambda stay: stay.workload.size)
        task = Task(
            min(stay.number for stay in members),
            min(stay.created for stay in members),
            max(map(pods.runtime, members)),
            largest.workload,
            largest.priority,
            all(stay.movable for stay in members),
            len(members),
        )
        builder.add(
            task,
            largest.resource,
            STILL_RUNNING if any(stay.end is None for stay in members) else None,
            UNEVEN if any(stay.workload.size < largest.workload.size for stay in members) else None,
        )


def _jobs(stays: list[Stay]) -> Iterator[list[Stay]]:
    """A gang's name may be used again, so only the pods that ran side by side are one job."""
    job: list[Stay] = []
    first_end = float("inf")
    for stay in sorted(stays, key=lambda stay: stay.start or 0):
        if job and (stay.start or 0) >= first_end:
            yield job
            job, first_end = [], float("inf")
        job.append(stay)
        first_end = min(first_end, stay.end or first_end)
    yield job


def _is_pod(obj: Json) -> bool:
    """The API server's own lists name no kind for their items. A pod template has no status."""
    if obj.get("kind") == "Pod":
        return "metadata" in obj  # An owner reference has none.
    return "status" in obj and isinstance(obj.get("spec"), dict) and "containers" in obj["spec"]


class _Pods:
    """Reduces each pod as soon as it is parsed, so that a long list is never held as objects."""

    def __init__(self, name: str, resource: str | None) -> None:
        self.stays: dict[object, Stay | None] = {}  # By UID; None for a pod with no GPUs.
        self.with_claims = 0
        self._name, self._resource = name, resource
        self._last = 0.0  # The latest time seen, which is the nearest to when the list was made.

    def read(self, text: str) -> None:
        """Several documents may follow each other, as from --watch or from several calls."""
        decoder, position = json.JSONDecoder(object_hook=self._reduce), 0
        try:
            while document := _NOT_SPACE.search(text, position):
                position = decoder.raw_decode(text, document.start())[1]
        except (ValueError, RecursionError) as error:
            raise UserError(f"{self._name} is not JSON: {error}; run {_COMMAND} again") from error
        if not self.stays:
            raise UserError(f"{self._name} is JSON with no pods in it; write it with {_COMMAND}")

    def is_whole_gpu(self, resource: str) -> bool:
        if self._resource:
            return resource == self._resource
        return resource in RESOURCES or resource.endswith("/gpu")

    def runtime(self, stay: Stay) -> float:
        return max(0.0, (stay.end or self._last) - (stay.start or 0))

    def _reduce(self, obj: Json) -> Json | None:
        if not _is_pod(obj):
            return obj
        name = None
        try:
            name = obj["metadata"].get("name")
            uid = obj["metadata"].get("uid") or len(self.stays)
            earlier = self.stays.get(uid)
            self.stays[uid] = self._stay(obj, earlier.number if earlier else len(self.stays))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise UserError(
                f"{self._name}: pod {clipped(str(name))!r} is not as the API server gives it "
                f"({clipped(str(error), 160)}); write the list with {_COMMAND}"
            ) from error
        return None

    def _stay(self, obj: Json, number: int) -> Stay | None:
        conditions = (obj.get("status") or {}).get("conditions") or ()
        created = read_time(obj["metadata"].get("creationTimestamp"))
        if created is None:
            raise ValueError("it has no creationTimestamp")
        changed = max([created, *(read_time(c.get("lastTransitionTime")) or 0 for c in conditions)])
        self._last = max(self._last, changed)
        pod = self._pod(obj)
        if pod is None or not pod.size:
            return None
        # An evicted pod may have lost its containers' states.
        end = (pod.finished_at or changed) if pod.finished else None
        start = None if pod.rejected else pod.bound_at
        self._last = max(self._last, start or 0, end or 0)
        gang = read_gang(obj, _INFERRED, pod.demand.resource)
        facts = created, start, end, pod.priority, pod.movable, gang.key if gang else None
        return Stay(number, pod.workload, pod.demand.resource, *facts)

    def _pod(self, obj: Json) -> Pod | None:
        spec = obj["spec"]
        asked = {
            resource
            for container in (*(spec.get("initContainers") or ()), *spec["containers"])
            for amounts in ("limits", "requests")
            for resource in (container.get("resources") or {}).get(amounts) or ()
            if resource == self._resource or _GPU_LIKE.search(resource)
        }
        if not asked:
            self.with_claims += bool(spec.get("resourceClaims"))
            return None
        pod = read_pod(obj, [min(asked, key=lambda name: (not self.is_whole_gpu(name), name))])
        if pod and not pod.size and pod.demand.problem:
            raise ValueError(pod.demand.problem)
        return pod
