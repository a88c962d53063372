"""Reads the files that give each PCI address its module id, and picks the one for this server.

A file holds one flat map, or several under names, or the output of `nvidia-smi -q`. A folder holds
any number of such files, as a mounted ConfigMap does.
"""

import json
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import NonNegativeInt, TypeAdapter, ValidationError

from extender.plugin.backends.nvidia.problem import Problem
from extender.records.pci import normalise_pci
from extender.runtime.errors import UserError, clipped
from extender.runtime.files import Stamp, read_bytes, read_mapping, stamp

ModuleMap = dict[str, int]

HOW_TO_GET_ONE = (
    "save the output of `nvidia-smi -q` while the GPUs of such a server are on the nvidia driver "
    "and name it in module_map, or on Hopper set read_registers"
)

_EXAMPLE = 'write entries such as "0000:3b:00.0": 4'
_SMI_LINE = re.compile(
    r"^[ \t]*GPU[ \t]+(?P<gpu>[0-9a-f]+:[0-9a-f:.]+)"
    r"|^[ \t]*Module[ \t]+Id[ \t]*:[ \t]*(?P<module>\S+)",
    re.IGNORECASE | re.MULTILINE,
)
_MODULE = TypeAdapter(NonNegativeInt)


class NamedMap(NamedTuple):
    name: str
    origin: str
    modules: ModuleMap


def choose_map(path: Path, product: str, addresses: Collection[str]) -> NamedMap:
    """The map named after the product, or else the one that has these addresses."""
    maps, unreadable = _read_all(path)
    for file, problem in unreadable.items():
        if _same_name(file.stem, product):
            raise problem
    named = [each for each in maps if _same_name(each.name, product)]
    # A map with more addresses still serves a node that has lost a GPU.
    fitting = [each for each in named or maps if each.modules.keys() >= set(addresses)]
    if not fitting:
        raise next(iter(unreadable.values()), _no_fit(path, named or maps, addresses))
    if len({tuple(each.modules[address] for address in addresses) for each in fitting}) > 1:
        raise Problem(
            f"the module maps {' and '.join(each.origin for each in fitting)} all fit this "
            "server's PCI addresses, but disagree",
            f"name only the right one after this server's product name, {product!r}",
        )
    return min(fitting, key=lambda each: len(each.modules))


@lru_cache(maxsize=256)
def _read_once(file: Path, _stamp: Stamp) -> list[NamedMap]:
    try:
        content = read_bytes(file)
        if entries := _smi_entries(content.decode(json.detect_encoding(content), "replace")):
            return [_checked(file.stem, str(file), entries)]
        document = read_mapping(file)
    except UserError as error:
        raise Problem(str(error), f"{_EXAMPLE}, or save the output of `nvidia-smi -q`") from error
    if document and all(isinstance(value, dict) for value in document.values()):
        return [
            _checked(str(name), f"{file} ({clipped(str(name))})", modules.items())
            for name, modules in document.items()
        ]
    return [_checked(file.stem, str(file), document.items())]


def _read_all(path: Path) -> tuple[list[NamedMap], dict[Path, Problem]]:
    """A mistake in another model's file must not stop this server."""
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.glob("[!.]*") if file.is_file())
    maps, unreadable = [], {}
    for file in files:
        try:
            maps += _read_once(file, stamp(file))
        except Problem as problem:
            unreadable[file] = problem
    return maps, unreadable


def _smi_entries(text: str) -> list[tuple[str, str | None]]:
    entries: list[tuple[str, str | None]] = []
    for line in _SMI_LINE.finditer(text.replace("\r", "\n")):
        if line["gpu"]:
            entries.append((line["gpu"], None))
        elif entries:
            entries[-1] = (entries[-1][0], line["module"])
    # Off a baseboard, such as on a display card, the id is 0 or N/A.
    on_board = [entry for entry in entries if entry[1] not in (None, "0", "N/A")]
    return on_board or entries


def _checked(name: str, origin: str, entries: Iterable[tuple[Any, Any]]) -> NamedMap:
    modules: ModuleMap = {}
    addresses: dict[int, str] = {}
    for key, value in entries:
        if (address := normalise_pci(str(key))) is None:
            raise Problem(f"in {origin}, {clipped(repr(key))} is not a PCI address", _EXAMPLE)
        try:
            module = _MODULE.validate_python(str(value))
        except ValidationError:
            cause = f"in {origin}, {address} has {clipped(repr(value))} for its module id"
            raise Problem(cause, _EXAMPLE) from None
        if modules.setdefault(address, module) != module:
            raise Problem(f"{origin} gives {address} two module ids", "remove the wrong one")
        if addresses.setdefault(module, address) != address:
            raise Problem(f"{origin} gives module id {module} to two GPUs", "correct one of them")
    if not modules:
        raise Problem(f"{origin} has no entries", _EXAMPLE)
    return NamedMap(name, origin, modules)


def _same_name(name: str, product: str) -> bool:
    """A ConfigMap's keys cannot hold spaces, so only letters and digits count."""
    return re.sub(r"[\W_]", "", name).lower() == re.sub(r"[\W_]", "", product).lower() != ""


def _no_fit(path: Path, maps: list[NamedMap], addresses: Collection[str]) -> Problem:
    if len(maps) == 1:
        lacking = ", ".join(address for address in addresses if address not in maps[0].modules)
        return Problem(f"the module map {maps[0].origin} lacks {lacking}", HOW_TO_GET_ONE)
    cause = f"no module map in {path} has this server's GPUs ({', '.join(addresses)})"
    return Problem(cause, HOW_TO_GET_ONE)
