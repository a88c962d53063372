"""Whose rights each component runs with."""

from dataclasses import dataclass
from typing import Protocol


class Credentials(Protocol):
    """Bearer tokens, asked for each time that a component is set up."""

    def scheduler(self) -> str: ...

    def extender(self) -> str: ...

    def plugin(self, node: str) -> str:
        """The node exists by now, so the token can be bound to a pod on it."""


@dataclass(frozen=True)
class OneToken:
    token: str

    def scheduler(self) -> str:
        return self.token

    def extender(self) -> str:
        return self.token

    def plugin(self, node: str) -> str:
        return self.token
