"""`fabricfit simulate`: replay a trace under several placement policies and compare them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, TextIO

import typer
from pydantic import ValidationError
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table

from extender.cli import options
from extender.core.node import Node
from extender.kube.api import NODES, Api
from extender.kube.credentials import Credentials
from extender.records.base import BadRecord
from extender.records.boards import board_topology
from extender.records.nodes import read_node
from extender.records.topology import Topology
from extender.runtime.errors import UserError, describe, suggestion
from extender.runtime.files import read_mapping
from extender.simulate import shape, synthetic
from extender.simulate.cells import DateStyle
from extender.simulate.comparison import Comparison
from extender.simulate.formats import read_trace
from extender.simulate.peers import DEFAULT_POLICY, POLICIES
from extender.simulate.placements import write_placements
from extender.simulate.replay import Intervention, Outcome, Replay
from extender.simulate.report import render
from extender.simulate.room import Way, interventions
from extender.simulate.room_makers import Terms
from extender.simulate.score import Score, score
from extender.simulate.shape import Machine
from extender.simulate.trace import Trace

_DEFAULT_BOARD = "hgx-h100"
_MOST_NODES = 100_000


def simulate(
    trace: Annotated[
        Path, typer.Argument(help=f"A CSV trace, or '{synthetic.NAME}' for a built-in workload.")
    ],
    board: Annotated[
        str | None,
        typer.Option(help="A board's name or a topology file.", show_default=_DEFAULT_BOARD),
    ] = None,
    nodes: Annotated[
        int | None, typer.Option(min=1, max=_MOST_NODES, help="How many nodes of that board.")
    ] = None,
    cluster: Annotated[
        bool, typer.Option("--cluster", help="Use the shape of the live cluster instead.")
    ] = False,
    resource: Annotated[
        str | None, typer.Option(help="With --cluster, only the nodes that offer this resource.")
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            help=f"One of {', '.join(POLICIES)}; repeat it to compare.",
            show_default=f"all, or {DEFAULT_POLICY} alone with --placements",
        ),
    ] = None,
    declare_durations: Annotated[
        bool, typer.Option("--declare-durations", help="Let every job declare its true duration.")
    ] = False,
    make_room: Annotated[
        list[Way] | None,
        typer.Option(
            case_sensitive=False,
            help="Also replay the first policy with this turned on; repeat it to combine.",
        ),
    ] = None,
    room: Annotated[
        list[str] | None,
        typer.Option(help="A setting for --make-room, such as starvation_after=1h; repeatable."),
    ] = None,
    all_movable: Annotated[
        bool, typer.Option("--all-movable", help="Let defragmentation move every job.")
    ] = False,
    namespace: options.Namespace = None,
    dates: Annotated[DateStyle | None, typer.Option(help="How to read ambiguous times.")] = None,
    seed: Annotated[int, typer.Option(help="Varies the built-in workload.")] = 0,
    placements: Annotated[
        Path | None, typer.Option(help="Write the first policy's placements to this CSV file.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report with plots.")] = None,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Replay a trace through the placement code that serve runs, and through its peers'."""
    policies = _policies(policy or ([DEFAULT_POLICY] if placements else list(POLICIES)))
    ways, terms = list(dict.fromkeys(make_room or ())), _terms(room or [], make_room or [])
    _check_outputs(trace, [path for path in (placements, report) if path])
    if cluster or kubeconfig or context or resource:
        if board or nodes:
            raise UserError("give either --board and --nodes, or the cluster's options, not both")
        found = options.with_api(Credentials(kubeconfig, context), _list_nodes)
        machines = shape.like_cluster(found, resource)
    else:
        machines = _identical_machines(board or _DEFAULT_BOARD, nodes)
    workload = _workload(trace, machines, namespace, dates, seed)
    if declare_durations:
        workload = workload.declared()
    if all_movable:
        workload = workload.all_movable()
    _check_ways(ways, workload)

    replays = {name: partial(_replay, machines, workload, name, ()) for name in policies}
    tallies: dict[str, Counter[str]] = {}
    if ways:
        name = "+".join([policies[0], *ways])
        makers = interventions(ways, workload, terms, tallies.setdefault(name, Counter()))
        replays = {name: partial(_replay, machines, workload, policies[0], makers), **replays}
    scores: dict[str, Score] = {}
    for name, outcome in _play(workload, replays):
        scores[name] = score(outcome, machines)
        if placements and len(scores) == 1:
            with _writing(placements) as file:
                write_placements(file, outcome.runs, machines)
    comparison = Comparison(workload, machines, scores, tallies)
    _print(comparison, output)
    if report:
        with _writing(report) as file:
            file.write(render(comparison))


def _policies(given: list[str]) -> list[str]:
    names = [name.strip().lower() for each in given for name in each.split(",")]
    for name in names:
        if name not in POLICIES:
            raise UserError(f"there is no policy {name!r}; {suggestion(name, list(POLICIES))}")
    return list(dict.fromkeys(names))


def _check_outputs(trace: Path, outputs: list[Path]) -> None:
    """Find the usual mistakes before the replay, not after it."""
    taken = {trace.resolve()}
    for path in outputs:
        if path.resolve() in taken:
            raise UserError(f"{path} is named twice and would be overwritten; choose another name")
        if path.is_dir() or not path.parent.is_dir():
            raise UserError(f"cannot write {path}: name a file in a folder that exists")
        taken.add(path.resolve())


async def _list_nodes(api: Api) -> list[Node]:
    return [read_node(item) async for item in api.items(NODES)]


def _identical_machines(board: str, nodes: int | None) -> list[Machine]:
    if nodes is None:
        raise UserError("say how large the fleet is with --nodes, or copy yours with --cluster")
    path = Path(board)
    if not (path.suffix or path.is_file()):
        return shape.identical(board_topology(board.lower()).to_layout(), nodes)
    try:
        return shape.identical(Topology.from_document(read_mapping(path)).to_layout(), nodes)
    except BadRecord as error:
        raise UserError(f"{path}: {error}") from error


def _workload(
    path: Path, machines: list[Machine], namespace: str | None, dates: DateStyle | None, seed: int
) -> Trace:
    sizes = shape.sizes_offered(machines)
    if not sizes:
        raise UserError("no node offers a valid set; check the topology and the withheld devices")
    if str(path) == synthetic.NAME:
        trace = synthetic.synthetic_trace(sum(machine.gpus for machine in machines), sizes, seed)
    else:
        trace = read_trace(path, dates)
    trace = (trace.of_tenant(namespace) if namespace else trace).fitting(sizes)
    if not trace.tasks:
        reasons = "; ".join(f"{reason}: {jobs:,}" for reason, jobs in trace.left_out.items())
        raise UserError(f"{path} has no job to replay ({reasons or 'no rows under the header'})")
    return trace


def _terms(settings: list[str], ways: list[Way]) -> Terms:
    if settings and not ways:
        raise UserError("--room sets up --make-room; add that, as in --make-room starvation")
    pairs = (setting.partition("=") for setting in settings)
    given = {name.strip().replace("-", "_"): value.strip() for name, _, value in pairs}
    try:
        return Terms.model_validate(given)
    except ValidationError as error:
        raise UserError(f"--room takes NAME=VALUE: {describe(error)}") from error


def _check_ways(ways: list[Way], trace: Trace) -> None:
    """A replay in which nothing could happen would pass for one in which it cost nothing."""
    if Way.DEFRAG in ways and not any(task.movable for task in trace.tasks):
        raise UserError(f"{trace.name} has no movable job; add a movable column, or --all-movable")
    if Way.PREEMPTION in ways and len({task.priority for task in trace.tasks}) == 1:
        raise UserError(f"{trace.name} has no job that outranks another; add a priority column")


def _replay(
    machines: Sequence[Machine], trace: Trace, policy: str, makers: Sequence[Intervention]
) -> Replay:
    return Replay(machines, POLICIES[policy](trace), makers)


def _play(
    trace: Trace, replays: Mapping[str, Callable[[], Replay]]
) -> Iterator[tuple[str, Outcome]]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("", total=len(trace.tasks))
        for position, name in enumerate(replays, 1):
            step = f"Replaying {name} ({position} of {len(replays)})"
            progress.reset(bar, description=step)
            if not console.is_terminal:
                console.print(step)
            replay = replays[name]()
            yield name, replay.play(trace.tasks, lambda done: progress.update(bar, completed=done))


@contextmanager
def _writing(path: Path) -> Iterator[TextIO]:
    try:
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            yield file
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}; choose another path") from error


def _print(comparison: Comparison, output: options.Format) -> None:
    if output is options.Format.JSON:
        options.print_json(comparison.as_json())
        return
    header, *rows = comparison.table()
    figures = (Column(title, justify="right") for title in header[1:])
    table = Table(Column(header[0], no_wrap=True), *figures, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    options.show(options.plain(comparison.headline(), "bold"), table, *comparison.notes())
