"""fabricfit doctor"""

import asyncio
from pathlib import Path
from typing import Annotated

import typer
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from extender.cli.drawing import NodeDrawing, short_labels
from extender.cli.options import Format, Kubeconfig, Output, plain, print_json, show, with_api
from extender.kube.credentials import Credentials
from extender.plugin.backends.base import Discovery
from extender.plugin.doctor.checks import Check
from extender.plugin.doctor.composable import check_daemon_sets, check_handles
from extender.plugin.settings import PluginSettings
from extender.records.topology import Topology
from extender.runtime.settings import load_settings

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red"}


def doctor(
    backend: Annotated[
        str | None,
        typer.Option(help="The hardware: fabric-manager, nvml, ascend or file."),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="The plugin's file of settings.")] = None,
    kubelet_dir: Annotated[
        Path | None,
        typer.Option(help="The folder that holds device-plugins/. By default /var/lib/kubelet."),
    ] = None,
    pod_resources_dir: Annotated[
        Path | None,
        typer.Option(help="For a kubelet with its own --root-dir: ROOT/pod-resources."),
    ] = None,
    topology: Annotated[
        Path | None, typer.Option(help="For the file backend: a topology record as JSON or YAML.")
    ] = None,
    composable: Annotated[
        bool, typer.Option("--composable", help="Also check that GPUs can be detached.")
    ] = False,
    gpu_operator_namespace: Annotated[
        str, typer.Option(help="Where --composable looks for the GPU operator's DaemonSets.")
    ] = "gpu-operator",
    kubeconfig: Kubeconfig = None,
    output: Output = Format.TEXT,
) -> None:
    """Check that the plugin can serve this node, and draw its board. It changes nothing."""
    # Imported here so that `fabricfit --help` does not load gRPC.
    from extender.plugin.doctor.examination import examine

    settings = load_settings(
        PluginSettings,
        config,
        backend=backend,
        kubelet_dir=kubelet_dir,
        pod_resources_dir=pod_resources_dir,
        topology=topology,
        kubeconfig=kubeconfig,
    )
    found = asyncio.run(examine(settings))
    if composable:
        found.checks.append(check_handles(settings))
        found.checks += with_api(
            Credentials(settings.kubeconfig),
            lambda api: check_daemon_sets(api, gpu_operator_namespace),
        )
    if output is Format.JSON:
        print_json({"ok": not found.failures, "checks": found.checks, **_as_json(found.discover)})
    else:
        verdict = f"{found.failures} of {len(found.checks)} checks failed."
        ready = "The plugin can serve this node."
        show(
            _checks(found.checks), *_board(found.discover), "", verdict if found.failures else ready
        )
    raise typer.Exit(1 if found.failures else 0)


def _as_json(discover: Discovery) -> dict[str, object]:
    topology = discover.topology and discover.topology.model_dump(by_alias=True, exclude_none=True)
    return {
        "topology": topology,
        "withheld": discover.withheld,
        "unavailable": discover.unavailable,
        "open": sorted(discover.open),
    }


def _checks(checks: list[Check]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for check in checks:
        table.add_row(Text(check.outcome, _STYLES[check.outcome]), check.name, plain(check.detail))
        if check.remedy:
            table.add_row("", "", plain(f"Remedy: {check.remedy}", "bold"))
    return table


def _board(discover: Discovery) -> list[RenderableType]:
    if discover.topology is None or not discover.topology.devices:
        return []
    drawing = NodeDrawing(
        discover.topology.to_layout(),
        owners={"open in a process": discover.open} if discover.open else {},
        withheld=discover.withheld,
    )
    return ["", drawing, "", _devices(discover.topology)]


def _devices(topology: Topology) -> Table:
    table = Table("drawn as", "device id", "PCI address", "module", "NUMA node", box=None)
    for label, device in zip(short_labels(topology.to_layout()), topology.devices, strict=True):
        cells = (label, device.id, device.pci, device.module, device.numa)
        table.add_row(*(plain("" if cell is None else str(cell)) for cell in cells))
    return table
