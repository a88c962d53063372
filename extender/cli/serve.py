"""fabricfit serve"""

from pathlib import Path
from typing import Annotated

import typer
import uvloop

from extender.runtime.logs import configure_logs
from extender.runtime.settings import load_settings
from extender.serve.process import run
from extender.serve.settings import ServeSettings


def serve(
    listen: Annotated[
        str | None,
        typer.Option(help="Where kube-scheduler calls.", show_default="127.0.0.1:8888"),
    ] = None,
    read_only_listen: Annotated[
        str | None, typer.Option(help="Also serve the probes, metrics and page on this HOST:PORT.")
    ] = None,
    kubeconfig: Annotated[Path | None, typer.Option(help="How to reach the API server.")] = None,
    config: Annotated[
        Path | None,
        typer.Option(help="A YAML or JSON file of settings.", envvar="FABRICFIT_CONFIG"),
    ] = None,
) -> None:
    """Run the scheduler extender."""
    settings = load_settings(
        ServeSettings,
        config,
        listen=listen,
        read_only_listen=read_only_listen,
        kubeconfig=kubeconfig,
    )
    configure_logs(settings.log)
    uvloop.run(run(settings))
