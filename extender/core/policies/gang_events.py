"""Keeps what a gang's pods say about their wait up to date, in few writes."""

from extender.core.gangs.domains import domains_of
from extender.core.gangs.members import GangMembers
from extender.core.holds import Purpose
from extender.core.membership import DomainRule
from extender.core.pending import State, Wait
from extender.core.policies.actions import Actions, RetryAt, SetWait, Tell
from extender.core.policies.turn import Turn

_SETTLING = 0.5  # A reason that lasts no longer than this is not worth telling.
_SPACING = 5.0  # Between two tellings to one gang.
_FIGURES_KEEP = 30.0  # Or for as long as the gang has waited, if that is longer.
_REASONS = {
    State.INVALID: "GangInvalid",
    State.INCOMPLETE: "GangIncomplete",
    State.NO_ROOM: "GangDoesNotFit",
    State.PREPARING: "GangPreparing",
}
_MAKING_ROOM = {
    Purpose.PREEMPTION: "the pods that it preempts have gone",
    Purpose.DEFRAG: "the pods that are moved have gone",
    Purpose.LOOK_AHEAD: "some pods have terminated",
}


def describe(turn: Turn, members: GangMembers) -> Wait:
    """For a gang that is ready to be planned."""
    plans = turn.plans()
    if turn.group.progress.clear_since is not None:
        return Wait(State.STARTING, "has room and is about to start")
    if until := next(filter(None, map(_MAKING_ROOM.get, plans)), None):
        return Wait(State.PREPARING, f"has sets held for it, and starts once {until}")
    count = len(turn.pods) or members.needed
    needs = "needs room for 1 pod" if count == 1 else f"needs room for {count} pods at once"
    where, room = _where(turn, members)
    notes = [turn.scope.note] if turn.scope else []
    notes += ["sets are draining for it"] if Purpose.STARVATION in plans else []
    rest = "".join(f"; {note}" for note in notes)
    return Wait(State.NO_ROOM, needs + where + room + rest, needs + where + rest)


def _where(turn: Turn, members: GangMembers) -> tuple[str, str]:
    domains = domains_of(turn.ledger, turn.resource, turn.handle.fabric.island)
    nearest, room = turn.shortfall
    segment = max((pod.gang.segment_size or 0 for pod in members.waiting if pod.gang), default=0)
    if members.domain_rule is not DomainRule.REQUIRED or not domains.are_named:
        where = f", each {segment} in one domain" if segment and domains.are_named else ""
        return where, f"; the fleet has room for {room}"
    home = domains.of.get(next(iter(members.placed.values()), ""))
    if home and home.name:
        return f" in its domain, {home.name}", f", which has room for {room}"
    if nearest and not nearest.name:
        return "", f"; the fleet has room for {room}"
    largest = f", {nearest.name}," if nearest else ""
    return " in one domain", f"; the largest{largest} has room for {room}"


def tell(turn: Turn, wait: Wait) -> Actions:
    group, now = turn.group, turn.now
    progress = group.progress
    same_but_figures = (
        wait.state is State.NO_ROOM and wait.summary and wait.summary == group.wait.summary
    )
    keeps = max(_FIGURES_KEEP, progress.described_at - progress.wait_since)
    is_told = progress.told_at >= progress.wait_since
    if wait != group.wait and not (
        same_but_figures and is_told and now < progress.described_at + keeps
    ):
        since = progress.wait_since if wait.state is group.wait.state else now
        yield turn.remember(wait_since=since, described_at=now)
        yield SetWait(wait)
    if (reason := _REASONS.get(group.wait.state)) is None:
        return
    told, progress = group.told or {}, group.progress
    news = [(pod, f"The {group.sentence(pod)}") for pod in turn.waiting]
    if not (news := [(pod, text) for pod, text in news if told.get(pod.uid) != text]):
        return
    is_told = progress.told_at >= progress.wait_since
    due = progress.told_at + _SPACING if is_told else progress.wait_since + _SETTLING
    if now < due:
        yield RetryAt(due)
        return
    yield turn.remember(told_at=now)
    warning = group.wait.state in (State.INVALID, State.NO_ROOM)
    for pod, text in news:
        says_other = pod.uid in group.cycles and text[4:] not in (pod.unschedulable or "")
        yield Tell(pod, reason, text, warning, requeue=says_other)
