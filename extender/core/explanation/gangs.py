"""What a gang needs, where it is nearest to having that, and what would let it start.

Each remedy is tried on the extender's planner, and is given only if the whole gang then has sets.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import islice

from extender.core.explanation import remedies
from extender.core.explanation.sets import NearSet, near_set, out_of_service
from extender.core.gangs.domains import Domain, Domains, domains_of
from extender.core.holds import Purpose
from extender.core.membership import DomainRule
from extender.core.pending import State, Wait
from extender.core.pod import Pod
from extender.core.policies.defrag import MovePlan, plan_moves
from extender.core.policies.turn import Turn
from extender.core.room.candidates import Price, room_for
from extender.core.room.dry_run import DryRun
from extender.core.room.moves import Moving, why_unknowable
from extender.core.room.search import Plan
from extender.core.room.ways import Draining, FreeOnly, Preempting, Waiting
from extender.core.status.gangs import HAS_ROOM, admitted, gang_status, lacks_room
from extender.core.status.waits import Reasons
from extender.core.steps import Steps
from extender.core.words import counted, gpus, listed

_HIGHEST_PRIORITY = 1_000_000_000  # That a user's PriorityClass may have.
_TRIES = 3
_STRIDE = 128
_NODES_ADVISED = 4


@dataclass(slots=True)
class GangOutlook:
    needs: str | None = None
    domains: list[str] = field(default_factory=list)  # Those of the nearest sets.
    nearest: list[NearSet] = field(default_factory=list)
    remedies: list[str] = field(default_factory=list)


class _Clearing(Draining):
    """The nearest sets are those with the fewest pods. The gang's own members stay."""

    prices_age = False

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn.ledger, turn.now)
        self._gang = turn.key.name if turn.members and turn.members.started else None

    @property
    def key(self) -> Hashable:
        return type(self).__name__, self._gang

    def price_to_go(self, pod: Pod) -> Price | None:
        is_member = pod.gang and pod.gang.key == self._gang
        return Price(0, 1, pod.size) if pod.size and not is_member else None


class _MovingAny(Moving):
    """As if every pod were marked movable."""

    def price_to_go(self, pod: Pod) -> Price | None:
        return super().price_to_go(replace(pod, movable=True))


def gang_outlook(reasons: Reasons, key: str) -> Steps[GangOutlook]:
    wait = yield from reasons.gangs.of(key)
    turn = admitted(reasons.observer, key, reasons.now)
    if isinstance(turn, Wait):
        return GangOutlook(remedies=_besides_room(reasons, key, wait))
    outlook = GangOutlook(_needs(turn))
    if plans := turn.plans() or ({Purpose.GANG: spare} if (spare := turn.spare_holds()) else {}):
        infos, holds = turn.ledger.node_infos, [held for each in plans.values() for held in each]
        _note(outlook, turn, [(n, infos[n].layout.mask(hold.devices)) for n, hold in holds])
        outlook.remedies = remedies.for_held([p.pod for n in outlook.nearest for p in n.pods])
    if not lacks_room(wait):
        outlook.remedies += [] if plans else _besides_room(reasons, key, wait)
        return outlook
    plan = yield from _plan(turn, _Clearing(turn))
    if plan and not any(purpose is not Purpose.GANG for purpose in plans):
        _note(outlook, turn, [(each.node, each.mask) for each in plan.sets])
        outlook.remedies = _by_clearing(outlook, plan)
    elif plan is None:
        yield from _beyond_pods(outlook, turn)
    outlook.remedies += yield from _by_priority(turn, plan)
    outlook.remedies += (yield from _by_moves(turn)) if plan else []
    outlook.remedies += yield from _by_spanning(turn, fits_no_domain=plan is None)
    return outlook


def _besides_room(reasons: Reasons, key: str, wait: Wait) -> list[str]:
    gang = gang_status(reasons.observer.ledger, key)
    if wait.state is State.INVALID:
        return ["Correct what the message names."]
    if wait.state is State.INCOMPLETE and gang and gang.missing:
        return [f"Create the {counted(gang.missing, 'missing pod')}, or correct the size."]
    if wait.state is State.INCOMPLETE:
        return ["Remove the members' scheduling gates."]
    if wait == HAS_ROOM:
        return ["If this lasts, see the scheduler's message, and check that it is running."]
    return ["See the events and the scheduler's message on its pods."]


def _domains(turn: Turn) -> Domains:
    return domains_of(turn.ledger, turn.resource, turn.handle.fabric.island)


def _needs_one_domain(turn: Turn) -> bool:
    is_required = turn.members and turn.members.domain_rule is DomainRule.REQUIRED
    return bool(is_required and _domains(turn).are_named)


def _needs(turn: Turn) -> str:
    sizes = sorted(Counter(pod.size for pod in turn.pods).items(), reverse=True)
    sets = listed([f"{counted(count, 'set')} of {gpus(size)}" for size, count in sizes])
    return f"{sets} in one domain" if _needs_one_domain(turn) else sets


def _plan(turn: Turn, way: Waiting) -> Steps[Plan | None]:
    """On a busy fleet a plan may be out of date before it is finished."""
    for _ in range(_TRIES):
        yield
        trial = copy(turn)
        plan = yield from trial.plan(way)
        if not trial.is_overtaken:
            break
    return plan


def _supposing(turn: Turn, change: Callable[[Pod], Pod]) -> Turn:
    trial = copy(turn)
    trial.pods = list(map(change, turn.pods))
    if members := turn.members:
        present, waiting = (list(map(change, pods)) for pods in (members.present, members.waiting))
        trial.members = replace(members, present=present, waiting=waiting)
    return trial


def _note(outlook: GangOutlook, turn: Turn, sets: Sequence[tuple[str, int]]) -> None:
    infos = turn.ledger.node_infos
    found = (near_set(infos[node], 0, mask, turn.now) for node, mask in sorted(sets))
    outlook.nearest = sorted(found, key=lambda near: near.clear)
    outlook.domains = _domain_names(turn, (node for node, _ in sets))


def _domain_names(turn: Turn, nodes: Iterable[str]) -> list[str]:
    domain_of = _domains(turn).of
    return sorted({domain_of[node].name for node in nodes if node in domain_of} - {""})


def _names(pods: Iterable[Pod]) -> str:
    return listed(sorted({pod.namespaced_name for pod in pods}))


def _by_clearing(outlook: GangOutlook, plan: Plan) -> list[str]:
    steps = []
    if staying := [pod for pod in plan.blockers if not pod.terminating]:
        steps.append(f"end or move {_names(staying)}")
    if leaving := [pod for pod in plan.blockers if pod.terminating]:
        steps.append(f"wait for {_names(leaving)} to terminate")
    where = f"In {listed(outlook.domains)}" if outlook.domains else "For the nearest sets"
    return [f"{where}: {'; '.join(steps)}."] if steps else []


def _beyond_pods(outlook: GangOutlook, turn: Turn) -> Steps[None]:
    """It would not fit although every other pod ended."""
    ledger, pod = turn.ledger, max(turn.pods, key=lambda each: each.size)
    placed = list(turn.members.placed.values()) if turn.members else []
    needed, dry = sum(each.size == pod.size for each in turn.pods), _dry_run(turn)
    domain_of, is_bound = _domains(turn).of, _needs_one_domain(turn)
    home = domain_of.get(placed[0]) if placed and is_bound else None
    built: Counter[Domain] = Counter()
    spoiled: defaultdict[Domain, list[NearSet]] = defaultdict(list)
    for number, name in enumerate(sorted(ledger.node_labels.selected(pod.constraints.node_rules))):
        info, domain = ledger.node_infos.get(name), domain_of.get(name)
        if info and domain and home in (None, domain):
            domain = domain if is_bound else Domain()
            built[domain] += room_for(info.layout.board, 0, pod.size) - placed.count(name)
            if near := out_of_service(info, dry.held_against(info, pod), pod, turn.now):
                spoiled[domain].append(near)
        if number % _STRIDE == 0:
            yield
    if not (enough := [domain for domain, room in built.items() if room >= needed]):
        where = "its domain" if home else "any one domain" if is_bound else "the fleet"
        most = counted(max([0, *built.values()]), "more pod" if placed else "pod")
        outlook.remedies.append(
            f"Add nodes or make the gang smaller: if every other pod ended, at most {most} "
            f"of {gpus(pod.size)} would fit in {where}."
        )
        return
    best = min(enough, key=lambda domain: (len(spoiled[domain]) - built[domain], domain))
    outlook.nearest, outlook.domains = spoiled[best], [best.name] if best.name else []
    outlook.remedies += map(remedies.clearing, islice(outlook.nearest, _NODES_ADVISED))
    if not outlook.nearest:
        outlook.remedies.append(
            "Check its members' CPU, memory, ports, segments and rules of affinity: there would "
            "be enough sets if every other pod ended, and it still would not fit."
        )


def _dry_run(turn: Turn) -> DryRun:
    return DryRun(FreeOnly(turn.ledger, turn.now), turn.key, turn.priority)


def _by_priority(turn: Turn, cleared: Plan | None) -> Steps[list[str]]:
    ledger, options = turn.ledger, turn.options
    if not options.preemption or (turn.members and turn.members.started):
        return []
    urgent = _supposing(turn, lambda pod: replace(pod, priority=_HIGHEST_PRIORITY))
    way = Preempting(ledger, turn.now, options.patience, _HIGHEST_PRIORITY)
    if (plan := (yield from _plan(urgent, way))) is None:
        kept = (
            [pod for pod in cleared.blockers if ledger.budgets.charged_for(pod)] if cleared else []
        )
        return (
            [f"No priority helps: a PodDisruptionBudget protects {_names(kept)}."] if kept else []
        )
    victims = [pod for pod in plan.blockers if pod.uid not in ledger.bound.leaving]
    rivals = [
        hold.priority
        for each in plan.sets
        for info in [ledger.node_infos[each.node]]
        for hold in info.holds
        if hold.group != turn.key and info.layout.mask(hold.devices) & each.mask
    ]
    priorities = [*(pod.priority for pod in victims), *(p for p in rivals if p is not None)]
    effect = f"preempt {_names(victims)}" if victims else "take sets that are held for others"
    is_willing = not victims or all(pod.may_preempt for pod in turn.waiting)
    if priorities and max(priorities) >= turn.priority:
        also = "" if is_willing else " and no preemptionPolicy: Never"
        return [f"Recreate its pods with a priority above {max(priorities)}{also}, to {effect}."]
    if not is_willing:
        return [f"Drop its pods' preemptionPolicy: Never, to {effect}."]
    return [f"It can {effect}. If that does not happen, check room.preemption."] if victims else []


def _by_moves(turn: Turn) -> Steps[list[str]]:
    ledger = turn.ledger
    if ledger.free_gpus[turn.resource] + ledger.draining_gpus[turn.resource] < turn.gpus:
        return []
    if any(why_unknowable(ledger, pod) for pod in turn.pods):
        return []
    yield
    planned = yield from plan_moves(copy(turn))
    if isinstance(planned, MovePlan):
        moved = _names(move.pod for move in planned.moves)
        return [f"Run `fabricfit defrag --apply`, to move {moved}."] if moved else []
    largest = max(pod.size for pod in turn.pods) - (len(turn.pods) == 1)
    way = _MovingAny(ledger, turn.now, turn.options.move_limits, largest)
    plan = yield from _plan(turn, way)
    unmarked = _names(each.pod for each in plan.landings if not each.pod.movable) if plan else ""
    if not (plan and unmarked) or len(plan.landings) > way.moves_left:
        return []
    marking = f'If they may be restarted, annotate {unmarked} with fabricfit.io/movable: "true"'
    return [f"{marking}, and run `fabricfit defrag --apply`."]


def _by_spanning(turn: Turn, *, fits_no_domain: bool) -> Steps[list[str]]:
    if not _needs_one_domain(turn):
        return []
    loose = _supposing(turn, _preferring)
    plan = yield from _plan(loose, FreeOnly(turn.ledger, turn.now))
    if plan is None and fits_no_domain:
        plan = yield from _plan(loose, _Clearing(turn))
    if plan is None:
        return []
    when = f"once {counted(len(plan.blockers), 'pod')} had ended" if plan.blockers else "now"
    return [
        "If it can do without NVLink between some of its pods, recreate them with "
        f"fabricfit.io/gang-domain: preferred. It would start {when}."
    ]


def _preferring(pod: Pod) -> Pod:
    return replace(pod, gang=pod.gang and pod.gang._replace(domain=DomainRule.PREFERRED))
