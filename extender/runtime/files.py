"""Reads the JSON and YAML files that people write."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from extender.runtime.errors import UserError

LARGEST_FILE = 4 << 20


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the models to convert.

    YAML's own guesses would read the PCI address 0000:19:00.0 as a base-60 number.
    """

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


_TextLoader.add_implicit_resolver(
    "tag:yaml.org,2002:null", re.compile("^(~|null|)$"), ["~", "n", ""]
)
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("^<<$"), ["<"])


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
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        problem = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise UserError(f"{path} is neither JSON nor YAML: {problem}") from error
    if not isinstance(document, dict):
        raise UserError(f"{path} must hold one mapping of keys to values")
    return document
