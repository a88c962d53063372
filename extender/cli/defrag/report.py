"""What `fabricfit defrag` prints: the moves, and each node that they touch, before and after."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import RenderableType

from extender.cli.defrag.planning import Freed, Proposal, Wish
from extender.cli.drawing import NodeDrawing
from extender.cli.options import plain
from extender.core.holds import NodeHold, Owner
from extender.core.policies.defrag import Move
from extender.core.status.nodes import pods_on

_LISTED = 20


class Report:
    def __init__(self, proposal: Proposal, outcomes: Mapping[Owner, str | None] | None) -> None:
        """`outcomes` has, by wish, what stopped its moves. It is None if nothing was applied."""
        self._proposal, self._outcomes = proposal, outcomes
        self._moving = [freed for freed in proposal.freed if freed.plan.moves]
        self._moves = [move for freed in self._moving for move in freed.plan.moves]

    def as_json(self) -> dict[str, Any]:
        return {
            "applied": self._outcomes is not None,
            "moves": len(self._moves),
            "supply": self._supply(),
            "sets": [
                {
                    **_wish_json(freed.wish, held.hold.owner.name),
                    "size": len(held.hold.devices),
                    "node": held.node,
                    "devices": held.hold.devices,
                    "moves": list(map(_move_json, _moves_for(freed, held))),
                    "error": (self._outcomes or {}).get(freed.wish.key),
                }
                for freed in self._proposal.freed
                for held in freed.plan.holds
            ],
            "unmet": [
                {**_wish_json(wish, wish.pods[0].uid), "reason": obstacle.value}
                for wish, obstacle in self._proposal.unmet
            ],
            "left_alone": self._proposal.left_alone,
        }

    def parts(self) -> Iterator[RenderableType]:
        for line in self._supply():
            usable = line["free_sets"] or "none"
            text = f"Free GPUs: {line['free_gpus']}. Free sets of {line['size']}: {usable}."
            yield plain(f"{text} ({line['resource']})")
        for freed in self._moving:
            yield from self._plan(freed)
        yield from self._drawings()
        ready = [
            f"{wish.name}: {_place(node, hold.devices)}"
            for wish, plan in self._proposal.freed
            for node, hold in plan.holds
            if not plan.moves
        ]
        yield from _listing("No move needed", ready)
        unmet = [f"{wish.name}: {obstacle.value}" for wish, obstacle in self._proposal.unmet]
        yield from _listing("No plan", unmet)
        left = [f"{pod}: {why}" for pod, why in self._proposal.left_alone.items()]
        yield from _listing("Left alone", left)
        yield plain("")
        yield plain(self._conclusion(), "bold")

    def _conclusion(self) -> str:
        if not (self._proposal.freed or self._proposal.unmet):
            return "No set is wanted that moves could free. Ask for one with --size."
        if not self._moving:
            return "Nothing to move."
        if self._outcomes is None:
            return f"Moves planned: {len(self._moves)}. Nothing was changed; --apply makes them."
        sets = {wish.key: len(plan.holds) for wish, plan in self._moving}
        done = sum(count for key, count in sets.items() if self._outcomes[key] is None)
        return f"Sets freed: {done} of {sum(sets.values())}. Each is held until its pod lands."

    def _plan(self, freed: Freed) -> Iterator[RenderableType]:
        yield plain("")
        for held in freed.plan.holds:
            yield plain(
                f"Free {_place(held.node, held.hold.devices)} for {freed.wish.name}", "bold"
            )
            for pod, (node, hold) in _moves_for(freed, held):
                source, landing = _place(held.node, pod.devices or ()), _place(node, hold.devices)
                yield plain(f"  move {pod.namespaced_name} from {source} to {landing}")
        if error := (self._outcomes or {}).get(freed.wish.key):
            yield plain(f"  {error}", "red")

    def _drawings(self) -> Iterator[RenderableType]:
        moved = {pod.namespaced_name: landing for pod, landing in self._moves}
        nodes = [pod.node or "" for pod, _ in self._moves] + [each.node for each in moved.values()]
        for node in dict.fromkeys(nodes):
            info = self._proposal.nodes[node]
            before = {each.pod: each.devices for each in pods_on(info)}
            after = {pod: devices for pod, devices in before.items() if pod not in moved}
            after |= {pod: to.hold.devices for pod, to in moved.items() if to.node == node}
            held = {hold.holder: hold.devices for hold in info.holds}
            for moment, owners in (("before", before), ("after", after)):
                yield plain("")
                yield plain(f"{node}, {moment}", "bold")
                yield NodeDrawing(info.layout, owners, info.withheld_reasons, held, info.host.board)

    def _supply(self) -> list[dict[str, Any]]:
        wishes = [wish for wish, _ in self._proposal.freed] + [w for w, _ in self._proposal.unmet]
        lines = []
        for resource, size in sorted({(p.demand.resource, p.size) for w in wishes for p in w.pods}):
            infos = self._proposal.nodes.values()
            hosts = [it.host for it in infos if it.layout.resource == resource and not it.closed]
            free = sum(host.board.width - host.busy.bit_count() for host in hosts)
            sets = sum(host.board.capacities(host.busy).get(size, 0) for host in hosts)
            lines.append({"resource": resource, "size": size, "free_gpus": free, "free_sets": sets})
        return lines


def _moves_for(freed: Freed, held: NodeHold) -> list[Move]:
    return [move for move in freed.plan.moves if move.makes_room_for(freed.plan.holds) == held]


def _wish_json(wish: Wish, uid: str) -> dict[str, Any]:
    pod = next((pod for pod in wish.pods if pod.uid == uid), wish.pods[0])
    name = pod.namespaced_name if wish.is_real else None
    return {"size": pod.size, "for": name, **({"gang": pod.gang.key} if pod.gang else {})}


def _move_json(move: Move) -> dict[str, Any]:
    pod, (node, hold) = move
    return {
        "pod": pod.namespaced_name,
        "from": {"node": pod.node, "devices": pod.devices},
        "to": {"node": node, "devices": hold.devices},
    }


def _place(node: str, devices: Sequence[str]) -> str:
    return f"{node} ({','.join(devices)})"


def _listing(heading: str, lines: list[str]) -> Iterator[RenderableType]:
    if lines:
        yield plain("")
        yield plain(heading, "bold")
    yield from (plain(f"  {line}") for line in lines[:_LISTED])
    if len(lines) > _LISTED:
        yield plain(f"  and {len(lines) - _LISTED} more; --output json lists them all")
