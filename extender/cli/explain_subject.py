"""Finds the pods that `explain` is asked about: one pod, a workload's, or a gang's."""

from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote

from extender.core.ledger import Ledger
from extender.core.selector import Selector
from extender.core.words import listed
from extender.kube.api import Api, pod_path
from extender.records.base import Json
from extender.runtime.errors import UserError

POD, GANG = "pod", "gang"

_GROUPS = {"job": "batch"} | dict.fromkeys(
    ("deployment", "statefulset", "replicaset", "daemonset"), "apps"
)
_SHORT_NAMES = {
    "po": POD,
    "deploy": "deployment",
    "sts": "statefulset",
    "rs": "replicaset",
    "ds": "daemonset",
}
_KINDS = {
    spelling: kind for kind in (POD, GANG, *_GROUPS) for spelling in (kind, f"{kind}s")
} | _SHORT_NAMES
_FORMS = f"NAME, NAMESPACE/NAME or KIND/NAME, where KIND is one of {', '.join([GANG, *_GROUPS])}"
_TROUBLE = {"ReplicaFailure": "True", "Failed": "True", "Progressing": "False"}


class Named(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


@dataclass(frozen=True)
class Subject:
    named: Named
    pods: list[Json]
    uid: str | None = None  # Of the workload's object.
    notes: list[str] = field(default_factory=list)  # What keeps its controller from making pods.


def readings(typed: str, namespace: str | None, default: str) -> list[Named]:
    """What the text may mean, in the order to try. `jobs/x` may be a pod in the namespace jobs."""
    words, found = typed.strip().split("/"), []
    if not all(word.strip(".") for word in words):
        raise UserError(f"{typed!r} is no name; write {_FORMS}")
    first, rest, here = words[0], "/".join(words[1:]), namespace or default
    if not rest:
        return [Named(POD, here, first), Named(GANG, here, first)]
    kind = _KINDS.get(first.lower().partition(".")[0])  # kubectl prints job.batch/NAME.
    if kind != POD and namespace in (None, first):
        found += [Named(POD, first, rest), Named(GANG, first, rest)]
    if kind:
        found.append(Named(kind, here, rest))
    if kind == GANG and len(words) > 2 and namespace in (None, words[1]):
        found.append(Named(GANG, words[1], "/".join(words[2:])))
    if not found:
        raise UserError(f"{typed!r} is not in the namespace {namespace!r}; leave out -n")
    if not (found := [each for each in found if each.kind == GANG or "/" not in each.name]):
        raise UserError(f"{typed!r} is no name; write {_FORMS}")
    return found


async def find_subject(api: Api, ledger: Ledger, candidates: list[Named]) -> Subject:
    for named in candidates:
        if subject := await _find(api, ledger, named):
            return subject
    meant = next((each for each in candidates if each.namespace not in _KINDS), candidates[-1])
    raise UserError(
        f"there is no {meant.kind} named {meant.name!r} in the namespace {meant.namespace!r}; "
        f"name another namespace with -n, or write {_FORMS}"
    )


async def _find(api: Api, ledger: Ledger, named: Named) -> Subject | None:
    if named.kind == POD:
        pod = await api.find(pod_path(named.namespace, named.name))
        return Subject(named, [pod]) if pod else None
    if named.kind == GANG:
        return await _find_gang(api, ledger, named)
    namespace, name = (quote(each, safe="") for each in named[1:])
    path = f"/apis/{_GROUPS[named.kind]}/v1/namespaces/{namespace}/{named.kind}s/{name}"
    if (workload := await api.find(path)) is None:
        return None
    selector = Selector.from_object(workload["spec"]["selector"])
    pods = [
        pod
        for pod in await _pods_in(api, named.namespace)
        if selector.matches(pod["metadata"].get("labels") or {})
    ]
    return Subject(named, pods, workload["metadata"]["uid"], _notes(workload))


async def _find_gang(api: Api, ledger: Ledger, named: Named) -> Subject | None:
    """A gang's key may have its convention in the middle, which need not be typed."""
    gangs: dict[str, set[str]] = {}
    for pod in ledger.pods.values():
        if pod.gang and pod.namespace == named.namespace:
            gangs.setdefault(pod.gang.key.partition("/")[2], set()).add(pod.uid)
    exact = [name for name in gangs if name == named.name]
    names = exact or sorted(name for name in gangs if name.endswith(f"/{named.name}"))
    if len(names) > 1:
        choices = listed([f"gang/{name}" for name in names])
        raise UserError(f"several gangs are named {named.name!r}; choose from {choices}")
    if not names:
        return None
    pods = await _pods_in(api, named.namespace)
    members = [pod for pod in pods if pod["metadata"]["uid"] in gangs[names[0]]]
    return Subject(named._replace(name=names[0]), members)


async def _pods_in(api: Api, namespace: str) -> list[Json]:
    return [pod async for pod in api.items(f"/api/v1/namespaces/{quote(namespace, safe='')}/pods")]


def _notes(workload: Json) -> list[str]:
    spec, conditions = workload["spec"], (workload.get("status") or {}).get("conditions") or ()
    notes = [
        f"Its controller reports {each.get('reason')}: {each.get('message')}"
        for each in conditions
        if _TROUBLE.get(each["type"]) == each["status"]
    ]
    if spec.get("suspend"):
        notes.append("It is suspended. A queue such as Kueue resumes it once it is admitted.")
    if spec.get("paused"):
        notes.append("It is paused; `kubectl rollout resume` resumes it.")
    if spec.get("replicas") == 0:
        notes.append("It is scaled to 0 replicas.")
    return notes
