"""An explanation, laid out for a terminal: the answer first, then the evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import RenderableType
from rich.text import Text

from extender.cli.advice_text import nearest_table, remedies_table
from extender.cli.options import plain
from extender.cli.sections import heading, indented, table
from extender.cli.status_text import node_text
from extender.core.explanation.pods import Explanation
from extender.core.ledger import Ledger
from extender.core.units import format_duration
from extender.core.words import counted, listed

_TALLIES = 8


@dataclass(frozen=True, slots=True)
class Event:
    age: int  # Seconds.
    type: str
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class LikePods:
    """A workload's pods of one state and size, and what holds for one of them."""

    count: int
    pod: str
    state: str
    cause: str | None
    summary: str


@dataclass(frozen=True, slots=True)
class WorkloadReport:
    kind: str
    namespace: str
    name: str
    pods: list[LikePods]
    notes: list[str]


def explanation_text(
    told: Explanation,
    events: Sequence[Event],
    ledger: Ledger,
    now: float,
    workload: WorkloadReport | None = None,
) -> Iterator[RenderableType]:
    if workload:
        yield from _workload_text(workload)
    if not workload or workload.pods:
        yield from _pod_text(told, ledger, now)
    if events:
        yield heading("Events")
        rows = ((format_duration(each.age), each.reason, each.message) for each in events)
        yield table(["AGE", "REASON", "MESSAGE"], rows)


def _workload_text(workload: WorkloadReport) -> Iterator[RenderableType]:
    title = plain(f"{workload.kind} {workload.namespace}/{workload.name}", "bold")
    yield Text.assemble(title, f" has {counted(sum(each.count for each in workload.pods), 'pod')}.")
    yield from (indented(plain(note)) for note in workload.notes)
    if len(workload.pods) > 1:
        rows = ((each.count, each.state, f"{each.pod}: {each.summary}") for each in workload.pods)
        yield table(["PODS", "STATE", "SUCH AS"], rows)
    if workload.pods:
        yield ""


def _pod_text(told: Explanation, ledger: Ledger, now: float) -> Iterator[RenderableType]:
    verb = " waits" if told.state == "waiting" else ""
    yield Text.assemble(plain(told.pod + verb, "bold"), ": ", plain(told.summary.rstrip(".")), ".")
    yield from (indented(plain(line)) for line in [*_facts(told), *told.notes])
    if told.remedies:
        yield heading("What would let it run")
        yield remedies_table(told.remedies)
    if told.nearest:
        where = f", in {listed(told.nearest_domains)}" if told.nearest_domains else ""
        yield heading(f"The nearest sets{where}")
        yield nearest_table(told.nearest)
    nodes = [each.node for each in told.holds] + [each.node for each in told.nearest]
    drawn = told.node or next(iter(nodes), None)
    if drawn in ledger.node_infos and told.size and told.state != "finished":
        yield ""
        yield from node_text(ledger.node_infos[drawn], now)
    yield from _tallies(told)
    if told.scheduler_says:
        yield heading("The scheduler says")
        yield indented(plain(told.scheduler_says))


def _facts(told: Explanation) -> Iterator[str]:
    if told.size:
        age = format_duration(told.age or 0)
        yield f"It asks for {told.size} of {told.resource}, and is {age} old."
    if gang := told.gang:
        pods = f"{gang.members} of {gang.size} pods" if gang.size else counted(gang.members, "pod")
        where = f" in {', '.join(gang.domains)}" if gang.domains else ""
        yield f"Its gang {gang.name} has {pods}, with {gang.bound} bound{where}."
    if told.needs:
        yield f"The gang needs {told.needs}."
    for hold in told.holds[:1]:
        yield f"The hold ends in {format_duration(hold.expires_in)} at the latest."


def _tallies(told: Explanation) -> Iterator[RenderableType]:
    if not told.nodes:
        return
    rows = [(f"{each.nodes:,}", each.reason) for each in told.nodes[:_TALLIES]]
    if rest := sum(each.nodes for each in told.nodes[_TALLIES:]):
        rows.append((f"{rest:,}", "other reasons, which --output json lists"))
    yield heading("Every node")
    yield table(["NODES", "VERDICT"], rows)
