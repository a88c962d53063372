"""One finding of doctor, and the ways to state it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from extender.plugin.backends.nvidia.problem import Problem


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str | None = None


def passed(name: str, detail: str) -> Check:
    return Check(name, "ok", detail)


def warned(name: str, detail: str, remedy: str) -> Check:
    return Check(name, "warning", detail, remedy)


def failed(name: str, detail: str, remedy: str) -> Check:
    return Check(name, "failed", detail, remedy)


def failed_with(name: str, problem: Problem) -> Check:
    return failed(name, problem.cause, problem.remedy)


def failed_because(name: str, message: str) -> Check:
    """From a message that ends in its remedy, as the plugin's do."""
    cause, _, remedy = message.partition("; ")
    return failed(name, cause, remedy or "correct that, and run doctor again")


def can_create_in(folder: Path) -> bool:
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
