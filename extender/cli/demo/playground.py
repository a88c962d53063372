"""The playground of `fabricfit demo --keep`: the fleet that was asked for, and how to use it."""

import os
import shlex
import shutil
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from extender.cli.options import plain, show
from extender.lab import ControlPlane, Lab, LabError, binaries, h100
from extender.lab.playground.cluster import Playground
from extender.lab.playground.endings import JOB_SECONDS
from extender.lab.playground.examples import write_examples
from extender.lab.playground.fleet import Fleet
from extender.records.base import BadRecord
from extender.records.boards import board_topology
from extender.records.topology import Topology
from extender.runtime.errors import UserError
from extender.runtime.files import read_mapping


def choose_fleet(board: str, nodes: int, racks: int | None, resource: str | None) -> Fleet:
    if racks and racks > nodes:
        raise UserError(f"{racks} racks need a node each; raise --nodes from {nodes}")
    topology = _topology(board)
    if not topology.to_layout().board.sizes:
        raise UserError(f"{board} lists no valid set; add partitions or meshes")
    if resource:
        topology = topology.model_copy(update={"resource": resource})
    if "/" not in topology.resource:
        raise UserError(f"{topology.resource!r} is no resource; write one such as nvidia.com/gpu")
    return Fleet(Path(board).stem.lower(), topology, nodes, racks)


def _topology(board: str) -> Topology:
    path = Path(board)
    if board.lower() == "hgx-h100":  # With the PCI addresses and module order of a real server.
        return Topology.model_validate(h100())
    if not (path.suffix or path.is_file()):
        return board_topology(board.lower())
    try:
        return Topology.from_document(read_mapping(path))
    except BadRecord as error:
        raise UserError(f"{path}: {error}") from error


def play(plane: ControlPlane, fleet: Fleet) -> None:
    """Returns when it is interrupted after it became ready."""
    show(plain(f"Starting {fleet}."))
    kubectl = _find_kubectl()
    with Lab(plane) as lab:
        playground = Playground(lab, fleet)
        try:
            # Not through rich, which would fold a long path.
            print(*_welcome(lab, fleet, playground.page, kubectl), sep="\n", flush=True)
            for process in playground.tend():
                show(plain(f"{process.name} has exited; its log is {process.log_file}", "red"))
        except KeyboardInterrupt:
            show("")


def _find_kubectl() -> Path | None:
    if found := shutil.which("kubectl"):
        return Path(found)
    try:
        return binaries.kubernetes_binary("kubectl", "kubernetes-client")
    except LabError as error:
        show(plain(f"There is no kubectl on PATH, and {error}.", "yellow"))
        return None


def _welcome(lab: Lab, fleet: Fleet, page: str, kubectl: Path | None) -> Iterator[str]:
    folder = lab.plane.folder / "examples"
    examples = write_examples(fleet, folder)
    programs = [Path(sysconfig.get_path("scripts")) / "fabricfit", kubectl]
    missing = [str(each.parent) for each in programs if each and not shutil.which(each.name)]
    yield "\nThe playground is ready. In another terminal, run:\n"
    yield f"export KUBECONFIG={shlex.quote(str(lab.kubeconfig))}"
    if missing:
        yield f'export PATH={shlex.quote(os.pathsep.join(missing))}:"$PATH"'
    yield f"cd {shlex.quote(str(folder))}"
    yield "\nThat folder has manifests to try. Each begins with the commands to run.\n"
    yield from (f"  {', '.join(each.files):38}{each.shows}" for each in examples)
    yield f"\nYour own pods need schedulerName: fabricfit and a limit of {fleet.topology.resource}."
    yield f"No container really runs. A Job's pod ends after its `sleep N`, or {JOB_SECONDS} s.\n"
    yield f"  Page        {page}"
    yield f"  kubectl     {kubectl or 'not found; install one'}"
    yield f"  Kubeconfig  {lab.kubeconfig}"
    yield f"  Logs        {lab.folder}"
    yield f"  To stop it  press Ctrl-C, or run: kill {os.getpid()}"
