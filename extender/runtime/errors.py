"""Errors that a user can act on."""

from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

_SHOWN = 3


class UserError(Exception):
    """The message names the cause and the remedy; commands print it with no traceback."""


def clipped(text: str, limit: int = 80) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def suggestion(word: str, known: list[str]) -> str:
    """Point from a mistyped word to the nearest known one, or else to all of them."""
    close = get_close_matches(word, known, n=1)
    return f"did you mean {close[0]}?" if close else f"the choices are {', '.join(known)}"


def describe(error: ValidationError, *, values: bool = True) -> str:
    """Pydantic's findings in one line, each with its place and, unless secret, the bad value."""
    findings = [_finding(dict(detail)) for detail in error.errors(include_input=values)[:_SHOWN]]
    if error.error_count() > _SHOWN:
        findings.append(f"and {error.error_count() - _SHOWN} more")
    return "; ".join(findings)


def _finding(detail: dict[str, Any]) -> str:
    place = clipped(".".join(map(str, detail["loc"])))
    message = clipped(detail["msg"].removeprefix("Value error, "), 240)
    is_scalar = "input" in detail and not isinstance(detail["input"], dict | list)
    if detail["type"] != "value_error" and place and is_scalar:
        message += f", not {clipped(repr(detail['input']))}"
    return f"{place}: {message}" if place else message
