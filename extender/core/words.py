"""Counts and lists, as every message words them."""

from collections.abc import Sequence

_NAMED = 4


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def gpus(count: int) -> str:
    return counted(count, "GPU")


def listed(words: Sequence[str]) -> str:
    if len(words) > _NAMED:
        words = [*words[: _NAMED - 1], f"{len(words) - _NAMED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
