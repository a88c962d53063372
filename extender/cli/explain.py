"""`fabricfit explain`: why pods wait, what is in their way and what would let them run."""

import time
from dataclasses import asdict
from typing import Annotated

import typer

from extender.cli.explain_subject import POD, Subject, find_subject, readings
from extender.cli.explain_text import Event, LikePods, WorkloadReport, explanation_text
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
from extender.cli.scope import (
    SCHEDULER,
    DomainLabel,
    InferGangs,
    Managed,
    SchedulerNames,
    observe,
    parse_scope,
)
from extender.core.explanation.pods import Explanation, explain_other, explain_pod
from extender.core.pod import Pod
from extender.core.status.waits import Reasons
from extender.core.steps import run
from extender.kube.api import Api
from extender.kube.credentials import Credentials
from extender.kube.errors import ApiError
from extender.kube.snapshot import Snapshot, read_cluster
from extender.records.base import Json, read_time
from extender.records.nodes import DOMAIN_LABEL
from extender.records.pods import read_pod

_EVENTS = 8


def explain(
    subject: Annotated[
        str,
        typer.Argument(
            help="A pod, as NAME or NAMESPACE/NAME, or job/NAME, deployment/NAME or gang/NAME."
        ),
    ],
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    node_selector: Managed = "",
    domain_label: DomainLabel = DOMAIN_LABEL,
    scheduler_names: SchedulerNames = SCHEDULER,
    infer_gangs: InferGangs = "",
) -> None:
    """Say why a pod, a workload or a gang waits, what is in its way and what would let it run."""
    scope = parse_scope(node_selector, domain_label, infer_gangs)
    credentials = Credentials(kubeconfig, context)
    candidates = readings(subject, namespace, credentials.namespace())

    async def answer(api: Api) -> None:
        snapshot = await read_cluster(api, time.time(), scope)
        found = await find_subject(api, snapshot.ledger, candidates)
        await snapshot.read_for_advice(api)
        await _report(api, snapshot, found, scheduler_names, output)

    with_api(credentials, answer)


async def _report(
    api: Api, snapshot: Snapshot, subject: Subject, schedulers: str, output: Format
) -> None:
    """Explains one pod of each group of like pods, and the first of those in full."""
    named, now = subject.named, time.time()
    for obj in subject.pods:
        snapshot.add_pod(obj, now)
    groups = _like_pods(subject.pods, snapshot.resources)
    reasons = Reasons(observe(snapshot.ledger, schedulers), now)
    answers = [explain_object(snapshot, group[0], reasons) for group in groups]
    told = answers[0] if answers else Explanation(str(named), "no_pods", "it has no pods")
    events = await _events(api, subject, groups[0][0] if groups else None)
    if events is None:
        denied = f"Its events are not shown, as you may not list those of {named.namespace}."
        told.notes.append(denied)
    recent = _recent(events or [], now)
    rows = [
        LikePods(len(group), each.pod, each.state, each.cause, each.summary)
        for group, each in zip(groups, answers, strict=True)
    ]
    workload = None if named.kind == POD else WorkloadReport(*named, rows, subject.notes)
    if output is Format.JSON:
        print_json({"version": 1, **asdict(told), "events": recent, "workload": workload})
    else:
        show(*explanation_text(told, recent, snapshot.ledger, now, workload))


def _like_pods(pods: list[Json], resources: list[str]) -> list[list[Json]]:
    """Groups them by state and size. Those that most need explaining come first."""
    groups: dict[tuple[int, int], list[Json]] = {}
    for obj in sorted(pods, key=lambda each: each["metadata"]["name"]):
        pod = read_pod(obj, resources)
        groups.setdefault(_rank(pod) if pod else (1, 0), []).append(obj)
    return [groups[rank] for rank in sorted(groups)]


def _rank(pod: Pod) -> tuple[int, int]:
    live = not (pod.finished or pod.terminating)
    states = [pod.waits, pod.gated and live, pod.rejected, live and not pod.started, live]
    states += [not pod.finished, True]
    return states.index(True) - len(states), -pod.size


def explain_object(snapshot: Snapshot, obj: Json, reasons: Reasons) -> Explanation:
    metadata = obj["metadata"]
    pod = snapshot.ledger.pods.get(metadata["uid"]) or snapshot.read_pod(obj)
    if pod is None:
        return explain_other(f"{metadata['namespace']}/{metadata['name']}", snapshot.resources)
    gates = [gate["name"] for gate in obj["spec"].get("schedulingGates") or ()]
    return run(explain_pod(reasons, pod, gates))


async def _events(api: Api, subject: Subject, pod: Json | None) -> list[Json] | None:
    """Ours on the pod, and the warnings on its workload. None if they may not be listed."""

    async def about(uid: str) -> list[Json]:
        path = f"/api/v1/namespaces/{subject.named.namespace}/events"
        return [e async for e in api.items(path, {"fieldSelector": f"involvedObject.uid={uid}"})]

    try:
        on_pod = await about(pod["metadata"]["uid"]) if pod else []
        on_workload = await about(subject.uid) if subject.uid else []
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    # The scheduler's own events, which lack a source, repeat its latest message.
    return [
        *(e for e in on_pod if (e.get("source") or {}).get("component", "").startswith(SCHEDULER)),
        *(e for e in on_workload if e.get("type") == "Warning"),
    ]


def _recent(events: list[Json], now: float) -> list[Event]:
    """The latest few, oldest first."""
    events.sort(key=lambda each: (_moment(each), int(each["metadata"]["resourceVersion"])))
    return [
        Event(
            max(0, round(now - _moment(each))),
            each.get("type", ""),
            each.get("reason", ""),
            each.get("message", ""),
        )
        for each in events[-_EVENTS:]
    ]


def _moment(event: Json) -> float:
    return read_time(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]) or 0.0
