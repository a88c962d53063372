"""`fabricfit withhold` and `fabricfit release`: edit the annotation and say what that changed."""

import asyncio
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated

import typer

from extender.cli import options
from extender.cli.drawing import short_labels
from extender.cli.options import Format, plain, print_json, printable, show, with_api
from extender.cli.withhold_outcome import Outcome, Withheld
from extender.core.layout import Device
from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo
from extender.kube.api import Annotations, Api, node_path
from extender.kube.credentials import Credentials
from extender.kube.events import Recorder
from extender.kube.snapshot import read_one_node
from extender.records import withhold as annotation
from extender.records.base import BadRecord, Json
from extender.records.nodes import read_node
from extender.records.withhold import Entry
from extender.runtime.errors import UserError, clipped

NodeName = Annotated[str, typer.Argument(metavar="NODE", help="The node's name.")]
DeviceName = Annotated[
    str, typer.Argument(metavar="DEVICE", help="A device id, module:N, a PCI address or a UUID.")
]
Reason = Annotated[str, typer.Option("--reason", help="Why; shown to whoever waits for the chip.")]

Edit = Callable[[list[Entry], NodeInfo], list[Entry]]

_LONGEST_REASON = 200  # Events and the status must have room for other causes too.
_PLUGIN_DEADLINE = 5.0
_POLL = 0.1


def withhold(
    node: NodeName,
    device: DeviceName,
    reason: Reason = "",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    output: options.Output = Format.TEXT,
) -> None:
    """Keep new pods off one chip. The pod that is on it, and the other chips, carry on."""
    why = " ".join(reason.split())
    if len(why) > _LONGEST_REASON:
        raise UserError(f"the reason has {len(why)} characters; keep it to {_LONGEST_REASON}")

    def edit(entries: list[Entry], info: NodeInfo) -> list[Entry]:
        return annotation.with_chips(entries, _chips(device, info), why, info.layout.devices)

    work = partial(_apply, node, device, edit, "OperatorWithheld")
    _print(with_api(Credentials(kubeconfig, context), work), output)


def release(
    node: NodeName,
    device: DeviceName,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    output: options.Output = Format.TEXT,
) -> None:
    """Return a withheld chip to service, or remove an entry that matches no device."""

    def edit(entries: list[Entry], info: NodeInfo) -> list[Entry]:
        devices = info.layout.devices
        rest = annotation.without_stray(entries, device, devices)
        if rest != entries and not annotation.match_devices(device, devices):
            return rest
        return annotation.without_chips(entries, _chips(device, info), devices)

    work = partial(_apply, node, device, edit, "OperatorReleased")
    _print(with_api(Credentials(kubeconfig, context), work), output)


async def _apply(node: str, device: str, edit: Edit, event: str, api: Api) -> Outcome:
    name = node.strip().removeprefix("node/")
    ledger = (await read_one_node(api, name, time.time())).ledger
    attempts: list[Withheld] = []

    def change(obj: Json) -> Annotations:
        attempts.append(before := _read_withheld(ledger, obj))
        entries = edit(before.entries, before.info)
        if entries == before.entries:
            return {}
        return {annotation.KEY: annotation.write_entries(entries)}

    after = _read_withheld(ledger, await api.edit_node(name, change))
    before = attempts[-1]
    released = {chip: why for chip, why in before.typed.items() if chip not in after.typed}
    deadline = time.monotonic() + _PLUGIN_DEADLINE
    while _still_echoes(after, released) and time.monotonic() < deadline:
        await asyncio.sleep(_POLL)
        after = _read_withheld(ledger, await api.call("GET", node_path(name)))

    outcome = Outcome(device, before, after)
    if outcome.changed:
        # A node that is described by hand has no plugin to record the change.
        events = Recorder(api, "fabricfit-cli", time.time)
        events.node(name, event, " ".join(outcome.sentences()))
        await events.flush()
    return outcome


def _read_withheld(ledger: Ledger, obj: Json) -> Withheld:
    node = read_node(obj)
    ledger.observe_node(node)
    text = (obj["metadata"].get("annotations") or {}).get(annotation.KEY, "")
    try:
        return Withheld(ledger.node_infos[node.name], annotation.read_entries(text))
    except BadRecord as error:
        raise UserError(printable(f"{error} with `kubectl edit node {node.name}`")) from error


def _still_echoes(withheld: Withheld, released: Mapping[str, str]) -> bool:
    """The plugin's status repeats a mistake or the operator's reason until it has seen the edit."""
    node = withheld.info.node
    if node.blocked and node.blocked.startswith(annotation.KEY) and not node.fault:
        return True
    return any(withheld.withheld.get(chip, "").startswith(why) for chip, why in released.items())


def _chips(name: str, info: NodeInfo) -> list[Device]:
    node, layout = info.node, info.layout
    if chips := annotation.match_devices(name, layout.devices):
        return chips
    if node.layout is None:
        raise UserError(printable(f"the devices of {node.name} are unknown: {node.fault}"))
    ids = [device.id for device in layout.devices]
    meant = dict(zip(short_labels(layout), ids, strict=True)).get(name.strip())
    hint = f"did you mean {meant}?" if meant else f"its devices are {', '.join(ids)}"
    raise UserError(printable(f"{node.name} has no device {clipped(name, 40)!r}; {hint}"))


def _print(outcome: Outcome, output: Format) -> None:
    if output is Format.JSON:
        print_json(outcome.as_json())
    else:
        show(*map(plain, outcome.sentences()), "", outcome.drawing())
