"""Plays the demo's scenarios, and draws the sets that the pods got."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from extender.cli.drawing import NodeDrawing
from extender.cli.options import plain, show
from extender.lab import ControlPlane, Lab
from extender.lab.scenarios import ACTS
from extender.lab.scenarios.acts import Act, Outcome, Placed
from extender.records.topology import Topology
from extender.runtime.errors import UserError


def compare(plane: ControlPlane) -> None:
    results: list[tuple[Act, Outcome]] = []
    for act in ACTS:
        with Lab(plane) as lab:
            show("", Rule(act.title, align="left"))
            for step in act.play(lab, {}):
                if isinstance(step, str):
                    show(plain(step))
                else:
                    show(*_draw(step))
                    results.append((act, step))
    show("", Rule("Result", align="left"), _summary(results), "")
    if any(act.uses_fabricfit and outcome.invalid for act, outcome in results):
        raise UserError("a pod got an invalid set under fabricfit, which is a bug")


def _draw(outcome: Outcome) -> Iterator[RenderableType]:
    for node, record in outcome.topologies.items():
        topology = Topology.model_validate(record)
        here = [placed for placed in outcome.placed if placed.node == node]
        owners = {_caption(placed, topology): placed.devices for placed in here}
        drawing = NodeDrawing(topology.to_layout(), owners)
        yield from ("", Text(node, "bold"), drawing)
    yield ""
    for pod, reason in outcome.waiting.items():
        yield plain(f"{pod} waits: {reason}", "yellow")
    tally = f"Invalid sets: {outcome.invalid} of {len(outcome.placed)}"
    yield Text(tally, "bold red" if outcome.invalid else "bold green")


def _caption(placed: Placed, topology: Topology) -> str:
    modules = sorted(d.module for d in topology.devices if d.id in placed.devices and d.module)
    noun = "module" if len(modules) == 1 else "modules"
    where = f" ({noun} {'+'.join(map(str, modules))})" if modules else ""
    return f"{placed.pod}{where}{'' if placed.valid else '  INVALID: not a partition'}"


def _summary(results: list[tuple[Act, Outcome]]) -> Table:
    table = Table("", box=None, pad_edge=False)
    for heading in ("Pods running", "Pods waiting", "Invalid sets", "GPUs in valid sets"):
        table.add_column(heading, justify="right")
    for act, outcome in results:
        useful = sum(len(placed.devices) for placed in outcome.placed if placed.valid)
        figures = (len(outcome.placed), len(outcome.waiting), outcome.invalid, useful)
        table.add_row(act.title, *map(str, figures))
    return table
