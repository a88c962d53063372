"""What the operators' commands share: kubectl's flags, the connection and the output."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar

import orjson
import typer
from rich.console import Console, RenderableType
from rich.text import Text

from extender.kube.api import Api, connect
from extender.kube.credentials import Credentials

T = TypeVar("T")

_TIMEOUT = 15.0
_PIPE_WIDTH = 120


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Kubeconfig = Annotated[
    Path | None,
    typer.Option("--kubeconfig", help="The kubeconfig file, if not the one kubectl uses."),
]
Context = Annotated[str | None, typer.Option("--context", help="The kubeconfig context to use.")]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="The namespace of the pods.")
]
Output = Annotated[
    Format, typer.Option("--output", "-o", case_sensitive=False, help="The output format.")
]


def with_api(credentials: Credentials, work: Callable[[Api], Awaitable[T]]) -> T:
    """Connect, do the work and hang up."""

    async def session() -> T:
        async with connect(credentials, _TIMEOUT) as api:
            return await work(api)

    return asyncio.run(session())


def name_context(credentials: Credentials) -> None:
    """Say which cluster a command is about to change, on standard error to keep JSON clean."""
    print(printable(f"Using {credentials.target}."), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    """Dataclasses and enums are welcome, and so are keys that are numbers."""
    options = orjson.OPT_INDENT_2 | orjson.OPT_NON_STR_KEYS
    text = orjson.dumps(value, option=options).decode()
    # JSON lets through some characters that a terminal obeys.
    print(text if text.isascii() else "".join(map(_json_character, text)))


def show(*parts: RenderableType) -> None:
    """Print for a person. A plain string stays text: it is never read as markup."""
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    for part in parts:
        console.print(part)


def printable(text: str) -> str:
    """Text from the cluster on one line, with anything that a terminal would obey spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(text.split()))


def plain(text: str, style: str = "") -> Text:
    """Text from the cluster, safe to put in anything that rich draws."""
    return Text(printable(text), style)


def first_few(words: Sequence[str], most: int, separator: str) -> str:
    more = f" and {len(words) - most} more" if len(words) > most else ""
    return separator.join(words[:most]) + more


def _json_character(character: str) -> str:
    obeyed = not character.isprintable() and 0x7F <= ord(character) <= 0xFFFF
    return f"\\u{ord(character):04x}" if obeyed else character
