"""fabricfit plugin"""

import asyncio
import os
from pathlib import Path
from typing import Annotated

from typer import Option


def plugin(
    backend: Annotated[
        str | None, Option(help="The hardware: fabric-manager, nvml, ascend or file.")
    ] = None,
    topology: Annotated[
        Path | None, Option(help="For the file backend: a topology record as JSON or YAML.")
    ] = None,
    node_name: Annotated[
        str | None, Option(help="This node's name. By default $NODE_NAME, or the host name.")
    ] = None,
    kubelet_dir: Annotated[
        Path | None,
        Option(help="The folder that holds device-plugins/. By default /var/lib/kubelet."),
    ] = None,
    pod_resources_dir: Annotated[
        Path | None, Option(help="For a kubelet with its own --root-dir: ROOT/pod-resources.")
    ] = None,
    kubeconfig: Annotated[Path | None, Option(help="How to reach the API server.")] = None,
    resource: Annotated[str | None, Option(help="The resource name that pods ask for.")] = None,
    state_dir: Annotated[
        Path | None, Option(help="A folder that outlasts reboots. By default /var/lib/fabricfit.")
    ] = None,
    listen: Annotated[
        str | None, Option(help="HOST:PORT for /metrics, /healthz and /readyz.")
    ] = None,
    config: Annotated[Path | None, Option(help="A file of settings, as YAML or JSON.")] = None,
) -> None:
    """Run the device plugin on this node."""
    # gRPC reads these as it loads. Its notices would break the log's format, and its fork
    # handlers can hang the start of a backend's helper program.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    from extender.plugin.daemon import Daemon
    from extender.plugin.settings import PluginSettings
    from extender.runtime.logs import configure_logs
    from extender.runtime.settings import load_settings

    settings = load_settings(
        PluginSettings,
        config,
        backend=backend,
        topology=topology,
        node_name=node_name,
        kubelet_dir=kubelet_dir,
        pod_resources_dir=pod_resources_dir,
        kubeconfig=kubeconfig,
        resource=resource,
        state_dir=state_dir,
        listen=listen,
    )
    configure_logs(settings.log)
    asyncio.run(Daemon(settings).run())
