"""The entry point. A command's module is imported only when it is needed, to start quickly."""

import sys
from importlib import import_module
from importlib.metadata import version
from typing import Annotated

import typer

from extender.kube.errors import ApiError
from extender.runtime.errors import UserError

COMMANDS = {
    "serve": "serve",
    "plugin": "plugin",
    "status": "status",
    "explain": "explain",
    "withhold": "withhold",
    "release": "withhold",
    "defrag": "defrag.command",
    "doctor": "doctor",
    "simulate": "simulate",
    "demo": "demo.command",
}
"""Each command, and the module of this package that has a function of its name."""


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fabricfit {version('fabricfit')}")
        raise typer.Exit


def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Place Kubernetes pods on GPU sets that can talk over the fabric."""


def build_app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    app.callback()(_options)
    for name in [name for name in arguments[:1] if name in COMMANDS] or COMMANDS:
        app.command(name)(getattr(import_module(f"extender.cli.{COMMANDS[name]}"), name))
    return app


def main() -> None:
    try:
        build_app(sys.argv[1:])(prog_name="fabricfit")
    except (UserError, ApiError) as error:
        sys.exit(f"fabricfit: {error}")
