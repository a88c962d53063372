"""fabricfit.io/withhold: the chips that an operator has taken out of service, as typed."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import orjson

from extender.core.layout import Device
from extender.records.base import LARGEST_RECORD, MOST_ENTRIES, BadRecord
from extender.records.pci import normalise_pci
from extender.runtime.errors import clipped

KEY = "fabricfit.io/withhold"
DEFAULT_REASON = "withheld by the operator"

_LONGEST_NAME = 256
_QUOTES = "\"'`\u2018\u2019\u201c\u201d"
_MODULE = re.compile(r"module[:#_-]?([0-9]{1,9})")
# With the commas of Chinese keyboards, and the two characters that a shell leaves of "\n".
_SEPARATOR = re.compile(r"[,;\r\n\x85\u2028\u2029\uff0c\uff1b\u3001]|\\n")
_EQUALS = re.compile("[=\uff1d]")
_BULLET = re.compile(r"^[-*\u2022]\s+")
_DASHES = re.compile("[\u2010-\u2015\u2212]")
_TWO_NUMBERS = re.compile(r"\d\s+\d")


class Entry(NamedTuple):
    name: str
    reason: str  # Empty if none was given.


def read_entries(text: str) -> list[Entry]:
    if len(text) > LARGEST_RECORD:
        raise BadRecord(f"{KEY} is larger than {LARGEST_RECORD >> 10} KiB; shorten it")
    text = _unquoted(text.removeprefix("\ufeff"))
    if not text.startswith(("[", "{")):
        return _entries(_SEPARATOR.split(text))
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if text.startswith("[") and text.endswith("]"):  # A list whose quotes the shell ate.
            return _entries(_SEPARATOR.split(text[1:-1]))
        raise BadRecord(f"{KEY} starts like JSON but is not ({error}); correct it") from error
    values = document.values() if isinstance(document, dict) else document
    if any(isinstance(value, list | dict) for value in values):
        raise BadRecord(f"{KEY} is nested; write a list of devices or an object of reasons")
    if isinstance(document, list):
        return _entries(str(item) for item in document)
    return [
        Entry(name, why.strip() if isinstance(why, str) else "") for name, why in document.items()
    ]


def write_entries(entries: Sequence[Entry]) -> str | None:
    """As a person would type them, or as JSON if they would read back otherwise. None if empty."""
    if not entries:
        return None
    typed = ", ".join(f"{name}={reason}" if reason else name for name, reason in entries)
    if not typed.startswith(("[", "{", *_QUOTES)) and read_entries(typed) == list(entries):
        return typed
    return orjson.dumps(_reasons_by_name(entries)).decode()


def match_devices(name: str, devices: Sequence[Device]) -> list[Device]:
    """The devices that an id, a `module:3`, a PCI address or a UUID names.

    Usually one; two chips of one card can share an address.
    """
    if exact := [device for device in devices if device.id == name]:
        return exact
    if len(name) > _LONGEST_NAME:
        return []
    if _TWO_NUMBERS.search(name):
        return []  # "1 2" lacks a comma. Taking it for device 12 would protect neither.
    plain = _folded(name)
    if by_id := [d for d in devices if plain and plain in (_folded(d.id), _folded(d.uuid or ""))]:
        return by_id
    if module := _MODULE.fullmatch(plain):
        return [device for device in devices if device.module == int(module[1])]
    address = normalise_pci(plain)
    return [d for d in devices if address and address in (d.pci, normalise_pci(d.id))]


def read_withheld(text: str, devices: Sequence[Device]) -> dict[str, str]:
    """Device id to reason. An entry that matches nothing was meant to protect something."""
    entries = read_entries(text)
    names = _reasons_by_name(entries)
    if len(names) > MOST_ENTRIES:
        raise BadRecord(
            f"{KEY} has {len(names)} different entries; the limit is {MOST_ENTRIES}, "
            "so name each device once"
        )
    for name in names:
        if not match_devices(name, devices):
            raise BadRecord(
                f"{KEY} names {clipped(name, 40)!r}, which matches no device; "
                "use a device id, module:N or a PCI address, with commas only between entries"
            )
    return withheld_by(entries, devices)


def withheld_by(entries: Iterable[Entry], devices: Sequence[Device]) -> dict[str, str]:
    """Device id to reason, for the entries that match."""
    reasons: dict[str, str] = {}
    for name, reason in _reasons_by_name(entries).items():
        for device in match_devices(name, devices):
            reasons[device.id] = reason or reasons.get(device.id, DEFAULT_REASON)
    return reasons


def with_chips(
    entries: Sequence[Entry], chips: Sequence[Device], reason: str, devices: Sequence[Device]
) -> list[Entry]:
    """These chips get an entry each. With no reason given, a chip keeps the one that it has."""
    known = withheld_by(entries, devices)
    new = [chip for chip in chips if chip.id not in known or reason not in ("", known[chip.id])]
    added = [Entry(lasting_name(chip, devices), reason) for chip in new]
    return [*without_chips(entries, new, devices), *added]


def without_chips(
    entries: Sequence[Entry], chips: Sequence[Device], devices: Sequence[Device]
) -> list[Entry]:
    """An entry that covers other chips too is replaced by entries for those."""
    kept = []
    for entry in entries:
        covered = match_devices(entry.name, devices)
        others = [device for device in covered if device not in chips]
        if others == covered:
            kept.append(entry)
        else:
            kept += [Entry(lasting_name(device, devices), entry.reason) for device in others]
    return kept


def without_stray(entries: Sequence[Entry], name: str, devices: Sequence[Device]) -> list[Entry]:
    """Less the entries that match no device and read like this name."""
    return [
        entry
        for entry in entries
        if _spelling(entry.name) != _spelling(name) or match_devices(entry.name, devices)
    ]


def lasting_name(chip: Device, devices: Sequence[Device]) -> str:
    """Device ids can change at a reboot, so the PCI address serves where it is the chip's alone."""
    return chip.pci if chip.pci and match_devices(chip.pci, devices) == [chip] else chip.id


def _entries(items: Iterable[str]) -> list[Entry]:
    entries = []
    for item in items:
        if item := _unquoted(_BULLET.sub("", item.strip())):
            name, *reason = _EQUALS.split(item, maxsplit=1)
            entries.append(Entry(name.strip(), _unquoted("".join(reason))))
    return entries


def _reasons_by_name(entries: Iterable[Entry]) -> dict[str, str]:
    reasons: dict[str, str] = {}
    for name, reason in entries:
        reasons[name] = reason or reasons.get(name, "")
    return reasons


def _unquoted(text: str) -> str:
    """Less one pair of quotes around the whole. The marks in `"1", "2"` are no such pair."""
    text = text.strip()
    inside = text[1:-1]
    if len(text) > 1 and text[0] in _QUOTES and text[-1] in _QUOTES and text[0] not in inside:
        return inside.strip()
    return text


def _spelling(name: str) -> str:
    return normalise_pci(_folded(name)) or _folded(name)


@lru_cache(maxsize=1024)
def _folded(name: str) -> str:
    if not name.isascii():
        name = _DASHES.sub("-", unicodedata.normalize("NFKC", name))
        name = "".join(c for c in name if unicodedata.category(c) != "Cf")  # Zero-width marks.
    return "".join(name.casefold().split()).strip(_QUOTES)
