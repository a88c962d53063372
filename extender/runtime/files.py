"""Reads the JSON and YAML files that people write."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from extender.runtime.errors import UserError

Stamp = tuple[int, int, int] | None

LARGEST_FILE = 4 << 20
MOST_VALUES = 50_000
_CHARACTERS_A_VALUE = 100  # A long text counts as several values, since aliases can repeat it.
_PLAIN_TAGS = {None, *(f"tag:yaml.org,2002:{kind}" for kind in ("null", "str", "seq", "map"))}


class _TooMuch(Exception):
    """Well-formed YAML that would cost too much to follow. The text completes "the file ..."."""


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the models to convert.

    YAML's own guesses would read the PCI address 0000:19:00.0 as a base-60 number.
    """

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012
    yaml_constructors = {  # noqa: RUF012
        tag: build for tag, build in yaml.SafeLoader.yaml_constructors.items() if tag in _PLAIN_TAGS
    }

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._values = 0
        self._values_in: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        """Counts the values as they would be with each alias written out."""
        before, is_alias = self._values, self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if not is_alias:
            text = node.value if isinstance(node, yaml.ScalarNode) else ""
            self._values += 1 + len(text) // _CHARACTERS_A_VALUE
            self._values_in[node] = self._values - before
        elif node in self._values_in:
            self._values += self._values_in[node]
        else:
            raise _TooMuch("has an anchor that refers to itself")
        if self._values > MOST_VALUES:
            raise _TooMuch(f"has more than {MOST_VALUES:,} values, with its aliases written out")
        return node


_TextLoader.add_implicit_resolver(
    "tag:yaml.org,2002:null", re.compile("^(~|null|)$"), ["~", "n", ""]
)
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("^<<$"), ["<"])


def stamp(path: Path) -> Stamp:
    """Differs once the file has been edited or replaced. None if there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; check the path") from error
    if len(content) > LARGEST_FILE:
        raise UserError(f"{path} is larger than {LARGEST_FILE >> 20} MiB; is it the right file?")
    return content


def read_mapping(path: Path) -> dict[str, Any]:
    """A file that holds one JSON or YAML object. Both parsers work out the encoding themselves."""
    content = read_bytes(path)
    try:
        try:
            document = json.loads(content)
        except ValueError:
            documents = [d for d in yaml.load_all(content, _TextLoader) if d is not None] or [{}]
            document = documents[0] if len(documents) == 1 else documents
    except RecursionError as error:
        raise UserError(f"{path} is nested too deeply; is it the right file?") from error
    except _TooMuch as error:
        raise UserError(f"{path} {error}; is it the right file?") from error
    except (yaml.YAMLError, ValueError) as error:
        problem = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise UserError(f"{path} is neither JSON nor YAML: {problem}") from error
    if not isinstance(document, dict):
        raise UserError(f"{path} must hold one mapping of keys to values")
    return document
