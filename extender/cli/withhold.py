"""`fabricfit withhold` and `fabricfit release`: edit the annotation and say what that changed."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

import typer

from extender.cli import options
from extender.cli.drawing import short_labels
from extender.cli.options import Format, plain, print_json, printable, show, with_api
from extender.cli.withhold_outcome import Eviction, Outcome, Withheld
from extender.core.layout import Device
from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.kube.api import Annotations, Api, node_path
from extender.kube.credentials import Credentials
from extender.kube.errors import ApiError
from extender.kube.events import Recorder
from extender.kube.snapshot import read_one_node
from extender.records import withhold as annotation
from extender.records.base import BadRecord, Json
from extender.records.nodes import read_node
from extender.records.withheld_by import Attribution, WithheldBy, write_attributions
from extender.records.withhold import Entry
from extender.runtime.errors import UserError, clipped

NodeName = Annotated[str, typer.Argument(metavar="NODE", help="The node's name.")]
DeviceNames = Annotated[
    list[str],
    typer.Argument(
        metavar="DEVICE...", help="Each a device id, module:N, a PCI address or a UUID."
    ),
]
Reason = Annotated[str, typer.Option("--reason", help="Why; shown to whoever waits for the chip.")]
Evict = Annotated[
    bool,
    typer.Option(
        "--evict", help="Also evict the pods on these chips, as disruption budgets allow."
    ),
]

Edit = Callable[[list[Entry], NodeInfo], list[Entry]]

_LONGEST_REASON = 200  # Events and the status must have room for other causes too.
_PLUGIN_DEADLINE = 5.0
_POLL = 0.1
_PODS_NAMED = 4
_WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def withhold(
    node: NodeName,
    devices: DeviceNames,
    reason: Reason = "",
    evict: Evict = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    output: options.Output = Format.TEXT,
) -> None:
    """Keep new pods off some chips. The other chips carry on, and so do pods unless evicted."""
    why = " ".join(reason.split())
    if len(why) > _LONGEST_REASON:
        raise UserError(f"the reason has {len(why)} characters; keep it to {_LONGEST_REASON}")

    def edit(entries: list[Entry], info: NodeInfo) -> list[Entry]:
        return annotation.with_chips(entries, _chips(devices, info), why, info.layout.devices)

    work = partial(_apply, node, devices, edit, "OperatorWithheld", evict)
    _run(Credentials(kubeconfig, context), work, output)


def release(
    node: NodeName,
    devices: DeviceNames,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    output: options.Output = Format.TEXT,
) -> None:
    """Return withheld chips to service, or remove entries that match no device."""

    def edit(entries: list[Entry], info: NodeInfo) -> list[Entry]:
        known, rest, names = info.layout.devices, entries, []
        for name in devices:
            rest = annotation.without_stray(rest, name, known)
            is_stray = annotation.without_stray(entries, name, known) != entries
            if not is_stray or annotation.match_devices(name, known):
                names.append(name)
        return annotation.without_chips(rest, _chips(names, info), known)

    work = partial(_apply, node, devices, edit, "OperatorReleased", False)
    _run(Credentials(kubeconfig, context), work, output)


def _run(
    credentials: Credentials, work: Callable[[Api], Awaitable[Outcome]], output: Format
) -> None:
    options.name_context(credentials)
    outcome = with_api(credentials, work)
    if output is Format.JSON:
        print_json(outcome.as_json())
    else:
        show(*map(plain, outcome.sentences()), "", outcome.drawing())
    if stayed := outcome.not_evicted():
        pods = options.first_few(stayed, _PODS_NAMED, ", ")
        raise UserError(f"could not evict {pods}; the chips stay withheld, so you can try again")


async def _apply(
    node: str, devices: Sequence[str], edit: Edit, event: str, evict: bool, api: Api
) -> Outcome:
    name = node.strip().removeprefix("node/")
    ledger = (await read_one_node(api, name, time.time())).ledger
    user, now = await _user(api), datetime.now(UTC).replace(microsecond=0)
    attempts: list[Withheld] = []

    def change(obj: Json) -> Annotations:
        attempts.append(before := _read_withheld(ledger, obj))
        entries, known = edit(before.entries, before.info), before.info.layout.devices
        if entries == before.entries:
            return {}
        reasons = annotation.withheld_by(entries, known)
        attributions = {chip: each for chip, each in before.attributions.items() if chip in reasons}
        for chip, why in reasons.items():
            if why != before.typed.get(chip):
                attributions[chip] = Attribution(user=user, at=now, reason=why)
        return {
            annotation.KEY: annotation.write_entries(entries),
            WithheldBy.KEY: write_attributions(attributions, known),
        }

    edited = await api.edit_node(name, change)
    if evict:  # A pod may have been bound since the first look.
        ledger = (await read_one_node(api, name, time.time())).ledger
    before, after = attempts[-1], _read_withheld(ledger, edited)
    released = {chip: why for chip, why in before.typed.items() if chip not in after.typed}
    deadline = time.monotonic() + _PLUGIN_DEADLINE
    while _still_echoes(after, released) and time.monotonic() < deadline:
        await asyncio.sleep(_POLL)
        after = _read_withheld(ledger, await api.call("GET", node_path(name)))

    outcome = Outcome(devices, before, after)
    # A node that is described by hand has no plugin to record the change.
    events, who = Recorder(api, "fabricfit-cli", time.time), user or "an operator"
    for pod in outcome.pods() if evict else ():
        outcome.evictions[pod.uid] = eviction = await _evict(api, pod)
        if eviction.evicted:
            events.pod(pod, "Evicted", f"{who} withheld one of its chips on {name}", warning=True)
    if outcome.changed:
        events.node(name, event, " ".join([f"By {who}.", *outcome.sentences()]))
    await events.flush()
    return outcome


async def _user(api: Api) -> str | None:
    """As `kubectl auth whoami` finds it. A refusal must not keep a faulty chip in service."""
    with suppress(ApiError):
        review = await api.call("POST", _WHO_AM_I, {"kind": "SelfSubjectReview"})
        return str(review["status"]["userInfo"]["username"])
    return None


async def _evict(api: Api, pod: Pod) -> Eviction:
    if pod.terminating:
        return Eviction(evicted=False)
    try:
        await api.evict(pod.namespace, pod.name, pod.uid)
    except ApiError as error:
        return Eviction(evicted=False, refusal=error.message)
    return Eviction(evicted=True)


def _read_withheld(ledger: Ledger, obj: Json) -> Withheld:
    node = read_node(obj)
    ledger.observe_node(node)
    annotations = obj["metadata"].get("annotations") or {}
    try:
        return Withheld(ledger.node_infos[node.name], annotations)
    except BadRecord as error:
        raise UserError(printable(f"{error} with `kubectl edit node {node.name}`")) from error


def _still_echoes(withheld: Withheld, released: Mapping[str, str]) -> bool:
    """The plugin's status repeats a mistake or the operator's reason until it has seen the edit."""
    node = withheld.info.node
    if node.blocked and node.blocked.startswith(annotation.KEY) and not node.fault:
        return True
    return any(withheld.withheld.get(chip, "").startswith(why) for chip, why in released.items())


def _chips(names: Sequence[str], info: NodeInfo) -> list[Device]:
    """Each chip once. One name that matches nothing fails the whole command."""
    return list(dict.fromkeys(chip for name in names for chip in _chips_named(name, info)))


def _chips_named(name: str, info: NodeInfo) -> list[Device]:
    node, layout = info.node, info.layout
    if chips := annotation.match_devices(name, layout.devices):
        return chips
    if node.layout is None:
        raise UserError(printable(f"the devices of {node.name} are unknown: {node.fault}"))
    ids = [device.id for device in layout.devices]
    meant = dict(zip(short_labels(layout), ids, strict=True)).get(name.strip())
    hint = f"did you mean {meant}?" if meant else f"its devices are {', '.join(ids)}"
    if "," in name:
        hint = "separate several devices with spaces"
    raise UserError(printable(f"{node.name} has no device {clipped(name, 40)!r}; {hint}"))
