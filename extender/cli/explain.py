"""`fabricfit explain POD`: why a pod waits, what is in its way and what would let it run."""

import time
from dataclasses import asdict
from typing import Annotated

import typer

from extender.cli.explain_text import Event, explanation_text
from extender.cli.options import (
    Context,
    Format,
    Kubeconfig,
    Namespace,
    Output,
    print_json,
    show,
    with_api,
)
from extender.cli.scope import DomainLabel, Managed, SchedulerNames, parse_scope
from extender.core.explanation.pods import Circumstances, Explanation, explain_other, explain_pod
from extender.kube.api import Api, pod_path
from extender.kube.credentials import Credentials
from extender.kube.errors import ApiError
from extender.kube.snapshot import Scope, Snapshot, read_cluster
from extender.records.base import Json, read_time
from extender.records.eligibility import Eligibility
from extender.records.nodes import DOMAIN_LABEL
from extender.records.pods import read_pod
from extender.runtime.errors import UserError
from extender.runtime.settings import split_names

_SCHEDULER = "fabricfit"
_EVENTS = 8


def explain(
    pod: Annotated[str, typer.Argument(help="The pod, as NAME or NAMESPACE/NAME.")],
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    node_selector: Managed = "",
    domain_label: DomainLabel = DOMAIN_LABEL,
    scheduler_names: SchedulerNames = _SCHEDULER,
) -> None:
    """Say why a pod waits, what is in its way and what would let it run."""
    scope, credentials = parse_scope(node_selector, domain_label), Credentials(kubeconfig, context)
    typed, name = split_name(pod, namespace)
    place = typed or credentials.namespace()
    obj, snapshot, events = with_api(credentials, lambda api: _read(api, place, name, scope))
    now = time.time()
    told = explain_object(snapshot, obj, split_names(scheduler_names), now)
    if events is None:
        told.notes.append(f"Its events are not shown, as you may not list those of {place}.")
    recent = _recent(events or [], now)
    if output is Format.JSON:
        print_json({"version": 1, **asdict(told), "events": recent})
    else:
        show(*explanation_text(told, recent, snapshot.ledger, now))


def split_name(typed: str, namespace: str | None) -> tuple[str | None, str]:
    """Takes pod/NAME too, as `kubectl get -o name` prints it."""
    prefix, _, name = typed.strip().rpartition("/")
    if not name.strip(".") or "/" in prefix:
        raise UserError(f"{typed!r} is not a pod's name; write NAME or NAMESPACE/NAME")
    if prefix in ("", "pod", "pods"):
        return namespace, name
    if namespace and namespace != prefix:
        raise UserError(f"{typed!r} is not in the namespace {namespace!r}; leave out -n")
    return prefix, name


def explain_object(snapshot: Snapshot, obj: Json, schedulers: list[str], now: float) -> Explanation:
    ledger, metadata, spec = snapshot.ledger, obj["metadata"], obj["spec"]
    pod = ledger.pods.get(metadata["uid"]) or read_pod(obj, snapshot.resources)
    if pod is None:
        return explain_other(f"{metadata['namespace']}/{metadata['name']}", snapshot.resources)
    rules = Eligibility(spec)
    objections = {
        name: objection
        for name, node in ledger.nodes.items()
        if (objection := rules.objection(node, snapshot.labels[name]))
    }
    # Only the extender writes assignments, so a pod that has one vouches for its scheduler.
    seen = sorted({each.scheduler for each in ledger.pods.values() if each.devices})
    gates = [gate["name"] for gate in spec.get("schedulingGates") or ()]
    around = Circumstances(objections, [*schedulers, *seen, _SCHEDULER], gates)
    return explain_pod(ledger, pod, around, now)


async def _read(
    api: Api, namespace: str, name: str, scope: Scope
) -> tuple[Json, Snapshot, list[Json] | None]:
    obj = await api.find(pod_path(namespace, name))
    if obj is None:
        raise UserError(
            f"there is no pod named {name!r} in the namespace {namespace!r}; "
            "name another namespace with -n"
        )
    snapshot = await read_cluster(api, time.time(), scope)
    snapshot.add_pod(obj, time.time())
    about = {"fieldSelector": f"involvedObject.uid={obj['metadata']['uid']}"}
    try:
        events = [e async for e in api.items(f"/api/v1/namespaces/{namespace}/events", about)]
    except ApiError as error:
        if error.status != 403:
            raise
        return obj, snapshot, None
    return obj, snapshot, events


def _recent(events: list[Json], now: float) -> list[Event]:
    """Ours, oldest first. The scheduler's own, which lack a source, repeat its latest message."""
    ours = [
        e for e in events if (e.get("source") or {}).get("component", "").startswith(_SCHEDULER)
    ]
    ours.sort(key=lambda each: (_moment(each), int(each["metadata"]["resourceVersion"])))
    return [
        Event(
            max(0, round(now - _moment(each))),
            each.get("type", ""),
            each.get("reason", ""),
            each.get("message", ""),
        )
        for each in ours[-_EVENTS:]
    ]


def _moment(event: Json) -> float:
    return read_time(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]) or 0.0
