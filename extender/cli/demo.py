"""fabricfit demo: the main job, on a control plane that lives as long as the command."""

from __future__ import annotations

import os
import shlex
import signal
from collections.abc import Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import RenderableType
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from extender.cli.drawing import NodeDrawing
from extender.cli.options import plain, show
from extender.records.topology import Topology
from extender.runtime.errors import UserError

if TYPE_CHECKING:
    from extender.lab import Lab
    from extender.lab.scenarios.acts import Act, Outcome, Placed

_LAB_EXTRA = ("rattler", "cryptography")
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Leave the cluster up until Ctrl-C, to explore it.")
    ] = False,
) -> None:
    """Place the same pods with and without fabricfit, on a local control plane."""
    if not all(map(find_spec, _LAB_EXTRA)):
        raise UserError("the demo needs the lab extra; install it: pip install 'fabricfit[lab]'")
    from extender.lab import LabError

    for ending in _ENDINGS:
        # Under nohup, a hang-up stays ignored.
        if ending != signal.SIGHUP or signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, _interrupt_once)
    try:
        results = _play_all(keep)
    except LabError as error:
        raise UserError(str(error)) from error
    finally:
        _ignore_endings()
    show("The cluster is stopped and its files are removed.")
    if any(act.uses_fabricfit and outcome.invalid for act, outcome in results):
        raise UserError("a pod got an invalid set under fabricfit, which is a bug")


def _interrupt_once(*_: object) -> None:
    # A second Ctrl-C must not cut the cleaning up short.
    _ignore_endings()
    raise KeyboardInterrupt


def _ignore_endings() -> None:
    for ending in _ENDINGS:
        signal.signal(ending, signal.SIG_IGN)


def _play_all(keep: bool) -> list[tuple[Act, Outcome]]:
    from extender.lab import ControlPlane, Lab, free_port
    from extender.lab.scenarios import ACTS

    page = f"127.0.0.1:{free_port()}"
    results: list[tuple[Act, Outcome]] = []
    show("Starting etcd and kube-apiserver on loopback. Only the nodes are simulated.")
    with ControlPlane() as plane:
        show(f"Kubernetes {plane.version} is up.")
        for act in ACTS:
            with Lab(plane) as lab:
                show("", Rule(act.title, align="left"))
                for step in act.play(lab, {"read_only_listen": page} if keep else {}):
                    if isinstance(step, str):
                        show(plain(step))
                    else:
                        show(*_draw(step))
                        results.append((act, step))
                if act is ACTS[-1]:
                    show("", Rule("Result", align="left"), _summary(results), "")
                    if keep:
                        _stay_up(lab, page)
    return results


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


def _stay_up(lab: Lab, page: str) -> None:
    kubeconfig = shlex.quote(str(lab.kubeconfig))
    try:
        # Not through rich, which would fold a long path.
        print(
            "The cluster stays up. Pods choose fabricfit with schedulerName: fabricfit.",
            f"  Kubeconfig  {lab.kubeconfig}",
            f"  Page        http://{page}/",
            f"  Logs        {lab.folder}",
            f"  Try         fabricfit status --kubeconfig {kubeconfig}",
            f"  To stop it  press Ctrl-C, or run: kill {os.getpid()}",
            sep="\n",
            flush=True,
        )
        while True:
            signal.pause()
    except KeyboardInterrupt:
        show("")
