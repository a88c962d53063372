"""`fabricfit simulate`: replay a trace under several placement policies and compare them."""

import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Annotated, NamedTuple, TextIO

import typer
from pydantic import ValidationError
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table

from extender.cli import options
from extender.core.node import Node
from extender.core.words import counted
from extender.kube.api import NODES, Api
from extender.kube.credentials import Credentials
from extender.records.nodes import read_node
from extender.runtime.errors import UserError, describe, suggestion
from extender.simulate import shape, synthetic
from extender.simulate.comparison import Comparison, FleetResult, Setup
from extender.simulate.conclusion import conclude
from extender.simulate.formats import read_trace
from extender.simulate.formats.cells import DateStyle
from extender.simulate.formats.layouts import FIELDS
from extender.simulate.peers import DEFAULT_POLICY, POLICIES
from extender.simulate.placements import write_placements
from extender.simulate.replay import Replay
from extender.simulate.report import render
from extender.simulate.room import Room, Terms, Way
from extender.simulate.score import score
from extender.simulate.shape import Machine
from extender.simulate.trace import Trace

_DEFAULT_BOARD = "hgx-h100"


def simulate(
    invocation: typer.Context,
    trace: Annotated[
        Path,
        typer.Argument(
            help="Jobs as CSV, or from sacct -P or kubectl get pods -o json. '-' reads standard "
            f"input, and '{synthetic.NAME}' is a built-in workload."
        ),
    ],
    board: Annotated[
        str | None,
        typer.Option(help="A board's name or a topology file.", show_default=_DEFAULT_BOARD),
    ] = None,
    nodes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="N",
            help="How many nodes of that board. To compare fleets, repeat it or give 20,24,28, "
            "20-28, or 20-28:4 for every fourth.",
        ),
    ] = None,
    racks: Annotated[
        int | None, typer.Option(min=1, help="Spread the nodes over this many NVLink domains.")
    ] = None,
    nodes_per_rack: Annotated[
        int | None,
        typer.Option(min=1, help="Fill racks of this size instead.", show_default="18 for gb200"),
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
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=HEADER",
            help=f"Read a field from this column, or from none; repeatable: {', '.join(FIELDS)}.",
        ),
    ] = None,
    gpu_model: Annotated[
        str | None, typer.Option(help="Replay only the jobs that ran on this model of GPU.")
    ] = None,
    round_up: Annotated[
        bool,
        typer.Option("--round-up", help="Give a pod that no set fits the next larger size of set."),
    ] = False,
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
        if board or nodes or racks or nodes_per_rack:
            raise UserError("give either --board and --nodes, or the cluster's options, not both")
        found = options.with_api(Credentials(kubeconfig, context), _list_nodes)
        board, fleets = "as in the cluster", [shape.like_cluster(found, resource)]
    else:
        board = board or _DEFAULT_BOARD
        fleets = shape.fleets(board, nodes or [], racks, nodes_per_rack)
    if placements and len(fleets) > 1:
        raise UserError("--placements records one replay; give --nodes one number")
    if not (room_in_smallest := shape.room(fleets[0])):
        raise UserError("no node offers a valid set; check the topology and the withheld devices")

    if str(trace) == synthetic.NAME:
        if column or gpu_model:
            raise UserError("--column and --gpu-model are for a file; name one, or leave them out")
        gpus = sum(machine.gpus for machine in fleets[len(fleets) // 2])
        workload = synthetic.synthetic_trace(gpus, room_in_smallest.keys(), seed)
    else:
        workload = read_trace(trace, dates, column or (), gpu_model)
    workload = _fitted(workload, room_in_smallest, namespace, round_up=round_up)
    if declare_durations:
        workload = workload.declared()
    if all_movable:
        workload = workload.all_movable()
    _check_ways(ways, workload)

    trials = [_Trial(name, [], terms) for name in policies]
    if ways:
        trials.insert(0, _Trial(policies[0], ways, terms))
    results = _play(workload, fleets, trials, placements)
    setup = Setup(version("fabricfit"), board, seed, _command_line(invocation))
    comparison = Comparison(workload, results, setup)
    _print(comparison, output)
    if report:
        with _writing(report) as file:
            file.write(render(comparison))


class _Trial(NamedTuple):
    policy: str
    ways: list[Way]
    terms: Terms

    @property
    def name(self) -> str:
        return "+".join([self.policy, *self.ways])

    def replay(self, machines: list[Machine], trace: Trace, tally: Counter[str]) -> Replay:
        return Replay(machines, POLICIES[self.policy](trace), Room(self.ways, self.terms, tally))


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


def _fitted(trace: Trace, room: Counter[int], namespace: str | None, *, round_up: bool) -> Trace:
    """The jobs that every fleet can run, given the room in the smallest."""
    trace = (trace.of_tenant(namespace) if namespace else trace).as_gangs(max(room))
    trace = trace.rounded_up(room) if round_up else trace
    if any(task.workload.size not in room for task in trace.tasks):
        advice = "--round-up gives a pod that no set fits the next larger size of set."
        trace = replace(trace.fitting(room), notes=(*trace.notes, advice))
    trace = trace.within(room)
    if not trace.tasks:
        reasons = "; ".join(f"{why}: {amount}" for why, amount in trace.left_out.largest_first())
        problem = f"{trace.name} has no job to replay ({reasons or 'no rows under the header'})."
        raise UserError(options.printable(" ".join([problem, *trace.notes])))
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


def _play(
    trace: Trace, fleets: list[list[Machine]], trials: list[_Trial], placements: Path | None
) -> list[FleetResult]:
    results = [FleetResult(machines) for machines in fleets]
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("", total=len(trace.tasks))
        for position, (result, trial) in enumerate(product(results, trials), 1):
            step = (
                f"Replaying {trial.name} on {counted(result.nodes, 'node')} "
                f"({position} of {len(results) * len(trials)})"
            )
            progress.reset(bar, description=step)
            if not console.is_terminal:
                console.print(step)
            tally = result.tallies.setdefault(trial.name, Counter())
            replay = trial.replay(result.machines, trace, tally)
            outcome = replay.play(trace.tasks, lambda done: progress.update(bar, completed=done))
            result.scores[trial.name] = score(outcome, result.machines)
            if placements and position == 1:
                with _writing(placements) as file:
                    write_placements(file, outcome.runs, result.machines)
            del replay, outcome  # Or a long trace's runs would be held twice.
    return results


def _command_line(invocation: typer.Context) -> str:
    words = ["fabricfit", "simulate", str(invocation.params["trace"])]
    for option in invocation.command.params:
        value, flag = invocation.params[option.name or ""], option.opts[0]
        if flag.startswith("-") and value and value != option.default:
            for each in value if isinstance(value, list | tuple) else [value]:
                words += [flag] if each is True else [flag, str(each)]
    return options.printable(shlex.join(words))


@contextmanager
def _writing(path: Path) -> Iterator[TextIO]:
    try:
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            yield file
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}; choose another path") from error


def _print(comparison: Comparison, output: options.Format) -> None:
    conclusion = conclude(comparison)
    if output is options.Format.JSON:
        options.print_json({"conclusion": conclusion._asdict(), **comparison.as_json()})
        return
    answer, *details = conclusion.sentences
    options.show(options.plain(answer, "bold"), *details, "", options.plain(comparison.headline()))
    for title, (header, *rows) in comparison.tables():
        figures = (Column(each, justify="right", overflow="fold") for each in header[1:])
        first = Column(header[0], no_wrap=True)
        table = Table(first, *figures, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for row in rows:
            table.add_row(*row)
        options.show("", options.plain(title, "bold"), table)
    options.show("", *map(options.plain, comparison.notes()))
