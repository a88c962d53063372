"""fabricfit demo: the main job, on a control plane that lives as long as the command."""

import signal
from importlib.util import find_spec
from typing import Annotated

import typer

from extender.cli.options import show
from extender.runtime.errors import UserError

_LAB_EXTRA = ("rattler", "cryptography")
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_BOARD, _NODES, _MOST_NODES = "hgx-h100", 4, 200


def demo(
    keep: Annotated[
        bool,
        typer.Option("--keep", help="Leave a playground up until Ctrl-C, for your own manifests."),
    ] = False,
    nodes: Annotated[
        int | None,
        typer.Option(
            min=1, max=_MOST_NODES, help="How many nodes it has.", show_default=f"{_NODES} a rack"
        ),
    ] = None,
    board: Annotated[
        str | None,
        typer.Option(help="Their board's name, or a topology file.", show_default=_BOARD),
    ] = None,
    racks: Annotated[
        int | None,
        typer.Option(min=1, help="Spread them over so many NVLink domains.", show_default="none"),
    ] = None,
    resource: Annotated[
        str | None, typer.Option(help="What pods ask for, such as nvidia.com/gpu.")
    ] = None,
) -> None:
    """Place the same pods with and without fabricfit, on a local control plane.

    With --keep a playground follows. If you describe its fleet, the comparison is skipped.
    """
    described = any((nodes, board, racks, resource))
    if described and not keep:
        raise UserError("--nodes, --board, --racks and --resource are the playground's; add --keep")
    if not all(map(find_spec, _LAB_EXTRA)):
        raise UserError("the demo needs the lab extra; install it: pip install 'fabricfit[lab]'")
    from extender.cli.demo.comparison import compare
    from extender.cli.demo.playground import choose_fleet, play
    from extender.lab import ControlPlane, LabError

    fleet = choose_fleet(board or _BOARD, nodes or _usual_nodes(racks), racks, resource)
    for ending in _ENDINGS:
        # Under nohup, a hang-up stays ignored.
        if ending != signal.SIGHUP or signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, _interrupt_once)
    try:
        show("Starting etcd and kube-apiserver on loopback. Only the nodes are simulated.")
        with ControlPlane() as plane:
            show(f"Kubernetes {plane.version} is up.")
            if not described:
                compare(plane)
            if keep:
                play(plane, fleet)
    except LabError as error:
        raise UserError(str(error)) from error
    finally:
        _ignore_endings()
    show("The cluster is stopped and its files are removed.")


def _usual_nodes(racks: int | None) -> int:
    return min(_MOST_NODES, _NODES * (racks or 1))


def _interrupt_once(*_: object) -> None:
    # A second Ctrl-C must not cut the cleaning up short.
    _ignore_endings()
    raise KeyboardInterrupt


def _ignore_endings() -> None:
    for ending in _ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
