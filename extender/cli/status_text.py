"""The fleet's status, laid out for a terminal."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from rich.console import RenderableType
from rich.text import Text

from extender.cli.advice_text import nearest_table, remedies_table
from extender.cli.drawing import NodeDrawing
from extender.cli.options import plain
from extender.cli.sections import heading, indented, table
from extender.core.explanation.gangs import GangOutlook
from extender.core.node_info import NodeInfo
from extender.core.status.fleet import FleetStatus, Listing, NodeCounts
from extender.core.status.gangs import GangStatus
from extender.core.status.nodes import HoldStatus, NodeStatus, RestrictionStatus, node_status
from extender.core.status.summary import DeviceState, DomainStatus
from extender.core.status.supply import SizeSupply, Supply
from extender.core.status.waits import WaitingPod
from extender.core.units import format_duration
from extender.core.words import counted, listed
from extender.runtime.errors import clipped

T = TypeVar("T")

_LONGEST_REASON = 200
_STATES = {
    DeviceState.FREE: "free",
    DeviceState.USED: "in use",
    DeviceState.WITHHELD: "withheld",
    DeviceState.HELD: "held",
    DeviceState.CLOSED: "on closed nodes",
}


def fleet_text(fleet: FleetStatus, outlooks: Mapping[str, GangOutlook]) -> Iterator[RenderableType]:
    yield _node_counts(fleet.node_counts)
    for supply in fleet.resources:
        yield from _supply(supply)
    yield from _section("Waiting pods", fleet.waiting, "POD GPUS WAITED WHY", _waiting)
    yield from _section("Gated pods", fleet.gated, "POD GPUS WAITED WHY", _waiting)
    yield from _section("Holds", fleet.holds, "NODE GPUS FOR WHY ENDS STATE", _hold)
    yield from _section(
        "Resting or changing", fleet.restrictions, "NODE SOURCE DEADLINE EFFECT", _restriction
    )
    yield from _section("Gangs", fleet.gangs, "GANG STATE PODS BOUND DOMAIN", _gang)
    for name, outlook in outlooks.items():
        yield from _outlook(name, outlook)
    yield from _section("Domains", fleet.domains, "DOMAIN NODES IDLE GPUS FREE", _domain)


def nodes_text(shown: Sequence[NodeInfo], total: int, now: float) -> Iterator[RenderableType]:
    if not total:
        yield "\nNo node here has a topology. The fabricfit plugin writes it; is that running?"
        return
    yield heading("Nodes", len(shown), total)
    for info in shown:
        yield from node_text(info, now)
        yield ""
    if len(shown) < total:
        yield Text("Name nodes, or use -l or --limit, to see the others.", "dim")


def node_text(info: NodeInfo, now: float) -> Iterator[RenderableType]:
    node = node_status(info, now)
    yield Text.assemble(plain(node.name, "bold"), "  ", plain(_node_line(node)))
    if node.reason:
        yield indented(plain(node.reason, "red"))
    for number, reason in node.unavailable.items():
        yield indented(plain(f"partition {number} is unavailable: {reason}", "yellow"))
    if node.devices:
        yield indented(NodeDrawing.of(info))


def _node_counts(counts: NodeCounts) -> Text:
    parts = {closure.value.replace("_", " "): count for closure, count in counts.closed.items()}
    parts["not managed"] = counts.unmanaged
    total = counted(counts.open + sum(parts.values()), "node")
    others = "".join(f", {count:,} {words}" for words, count in parts.items() if count)
    return Text.assemble((total, "bold"), f": {counts.open:,} open{others}")


def _supply(supply: Supply) -> Iterator[RenderableType]:
    free = supply.gpus[DeviceState.FREE]
    states = ", ".join(
        f"{supply.gpus[state]:,} {words}"
        for state, words in _STATES.items()
        if supply.gpus[state] or state is DeviceState.FREE
    )
    if lingering := supply.withheld - supply.gpus[DeviceState.WITHHELD]:
        states += f"; {lingering:,} withheld, still in use"
    total = counted(supply.total, "GPU")
    yield Text.assemble("\n", plain(supply.resource, "bold"), f": {total}, {states}")
    rows = (
        (each.size, f"{each.fits:,}", f"{each.waiting:,}", _size_note(each, free))
        for each in supply.sizes
    )
    yield table(["POD SIZE", "STILL FIT", "WAITING", ""], rows)
    if supply.stranded:
        text = f"{counted(supply.stranded, 'GPU')} stranded: free, but of no use to the pods that"
        yield indented(Text(f"{text} wait. Try `fabricfit explain` or `defrag`.", "yellow"))


def _size_note(each: SizeSupply, free: int) -> Text:
    style = "yellow" if each.unplaceable else "dim"
    if not each.offered:
        return Text("no node has a set of this size", style)
    if not each.fits and free >= each.size:
        return Text(f"{free:,} free, none usable", style)
    return Text(f"no room for {each.unplaceable:,}" if each.unplaceable else "", style)


def _section(
    title: str, listing: Listing[T], headers: str, row: Callable[[T], Sequence[object]]
) -> Iterator[RenderableType]:
    if listing.total:
        yield heading(title, len(listing.items), listing.total)
        yield table(headers.split(), map(row, listing.items))


def _waiting(pod: WaitingPod) -> Sequence[object]:
    return pod.pod, pod.size, format_duration(pod.waited), clipped(pod.reason, _LONGEST_REASON)


def _hold(hold: HoldStatus) -> Sequence[object]:
    states = [f"{listed(hold.leaving)} terminating"] if hold.leaving else []
    states += [f"{listed(hold.staying)} still running"] if hold.staying else []
    states += ["the node is closed"] if hold.closed else []
    ends = _deadline(hold.expires_in)
    state = "; ".join(states) or "clear"
    return hold.node, ",".join(hold.devices), hold.holder, hold.why, ends, state


def _restriction(each: RestrictionStatus) -> Sequence[object]:
    effects = [f"closed: {each.blocked}"] if each.blocked else []
    effects += [f"{device} withheld: {reason}" for device, reason in each.withheld.items()]
    effect = clipped("; ".join(effects), _LONGEST_REASON)
    return each.node, each.source, _deadline(each.expires_in), effect


def _gang(gang: GangStatus) -> Sequence[object]:
    pods = f"{gang.members} of {gang.size}" if gang.size else gang.members
    return gang.name, gang.state, pods, gang.bound, ", ".join(gang.domains) or "-"


def _outlook(name: str, outlook: GangOutlook) -> Iterator[RenderableType]:
    if not outlook.needs:  # It does not wait for room, and its pods' rows say why.
        return
    yield heading(f"Gang {name}")
    where = f" The nearest are in {listed(outlook.domains)}." if outlook.domains else ""
    yield indented(plain(f"It needs {outlook.needs}.{where}"))
    if blocked := [near for near in outlook.nearest if not near.clear]:
        yield nearest_table(blocked)
    if outlook.remedies:
        yield remedies_table(outlook.remedies)


def _domain(domain: DomainStatus) -> Sequence[object]:
    return domain.name, domain.nodes, domain.idle_nodes, domain.gpus, domain.free


def _deadline(seconds: int | None) -> str:
    if seconds is None:
        return "-"
    return f"in {format_duration(seconds)}" if seconds >= 0 else "overdue"


def _node_line(node: NodeStatus) -> str:
    if node.closed:
        return f"closed, domain {node.domain}" if node.domain else "closed"
    fits = " or ".join(f"{count}x{size}" for size, count in reversed(node.fits.items()) if count)
    parts = [f"{node.free} of {len(node.devices)} free", f"fits {fits}" if fits else ""]
    parts.append(f"domain {node.domain}" if node.domain else "")
    return ", ".join(filter(None, parts))
