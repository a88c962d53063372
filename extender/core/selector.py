"""Kubernetes label selectors, as typed for kubectl or as stored in an object."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

_KEY = r"[A-Za-z0-9][\w./-]*"
_EXISTS = re.compile(rf"(!?)\s*({_KEY})")
_EQUALS = re.compile(rf"({_KEY})\s*(!=|==?)\s*([\w.-]*)")
_IN = re.compile(rf"({_KEY})\s+(in|notin)\s*\(([\w.,\s-]*)\)")


class Requirement(NamedTuple):
    key: str
    operator: str  # As in matchExpressions.
    values: frozenset[str] = frozenset()

    def accepts(self, value: str | None) -> bool:
        """`value` is that of the label, or None where it is absent."""
        match self.operator:
            case "In" | "NotIn":
                return (value in self.values) == (self.operator == "In")
            case "Exists" | "DoesNotExist":
                return (value is not None) == (self.operator == "Exists")
        try:
            difference = int(value or "") - int(min(self.values))
        except ValueError:
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


@dataclass(frozen=True)
class Selector:
    """All of the requirements; with none, everything matches."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Selector":
        terms = re.split(r",(?![^(]*\))", text)
        return cls(tuple(_requirement(term.strip()) for term in terms if term.strip()))

    @classmethod
    def from_object(cls, selector: Mapping[str, Any]) -> "Selector":
        labels = (selector.get("matchLabels") or {}).items()
        requirements = [Requirement(key, "In", frozenset([value])) for key, value in labels]
        requirements += [
            Requirement(each["key"], each["operator"], frozenset(each.get("values") or ()))
            for each in selector.get("matchExpressions") or ()
        ]
        return cls(tuple(requirements))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(each.accepts(labels.get(each.key)) for each in self.requirements)


def _requirement(term: str) -> Requirement:
    if match := _EXISTS.fullmatch(term):
        return Requirement(match[2], "DoesNotExist" if match[1] else "Exists")
    if match := _EQUALS.fullmatch(term):
        return Requirement(match[1], "NotIn" if match[2] == "!=" else "In", frozenset([match[3]]))
    if match := _IN.fullmatch(term):
        values = frozenset(value.strip() for value in match[3].split(","))
        return Requirement(match[1], "In" if match[2] == "in" else "NotIn", values)
    raise ValueError(f"{term!r} is not a label selector; write key=value, key or key in (a,b)")
