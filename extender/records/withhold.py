"""fabricfit.io/withhold: the chips that an operator has taken out of service, as typed."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from extender.core.layout import Device
from extender.records.base import LARGEST_RECORD, BadRecord
from extender.records.pci import normalise_pci
from extender.runtime.errors import clipped

KEY = "fabricfit.io/withhold"
DEFAULT_REASON = "withheld by the operator"

_QUOTES = "\"'\u2018\u2019\u201c\u201d"
_MODULE = re.compile(r"module:?([0-9]{1,9})")


class Entry(NamedTuple):
    name: str
    reason: str  # Empty if none was given.


def read_entries(text: str) -> list[Entry]:
    if len(text) > LARGEST_RECORD:
        raise BadRecord(f"{KEY} is larger than {LARGEST_RECORD >> 10} KiB; shorten it")
    text = text.removeprefix("\ufeff").strip()
    if not text.startswith(("[", "{")):
        return _entries(re.split(r"[,;\r\n\uff0c\uff1b]", text))
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise BadRecord(f"{KEY} starts like JSON but is not ({error}); correct it") from error
    values = document.values() if isinstance(document, dict) else document
    if any(isinstance(value, list | dict) for value in values):
        raise BadRecord(f"{KEY} is nested; write a list of devices or an object of reasons")
    if isinstance(document, list):
        return _entries([str(item) for item in document])
    return [
        Entry(name, why.strip() if isinstance(why, str) else "") for name, why in document.items()
    ]


def _entries(items: list[str]) -> list[Entry]:
    parts = (item.partition("=") for item in items if item.strip())
    return [Entry(name.strip(), reason.strip()) for name, _, reason in parts]


def match_devices(name: str, devices: Sequence[Device]) -> list[Device]:
    """The devices that an id, a `module:3`, a PCI address or a UUID names.

    Usually one; two chips of one card can share an address.
    """
    if exact := [device for device in devices if device.id == name]:
        return exact
    plain = _folded(name)
    if by_id := [d for d in devices if plain and plain in (_folded(d.id), _folded(d.uuid or ""))]:
        return by_id
    if module := _MODULE.fullmatch(plain):
        return [device for device in devices if device.module == int(module[1])]
    address = normalise_pci(plain)
    return [d for d in devices if address and address in (d.pci, normalise_pci(d.id))]


def _folded(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split()).strip(_QUOTES)


def read_withheld(text: str, devices: Sequence[Device]) -> dict[str, str]:
    """Device id to reason. An entry that matches nothing was meant to protect something."""
    withheld: dict[str, str] = {}
    for name, reason in dict(read_entries(text)).items():
        matches = match_devices(name, devices)
        if not matches:
            raise BadRecord(
                f"{KEY} names {clipped(name, 40)!r}, which matches no device; "
                "use a device id, module:N or a PCI address"
            )
        withheld.update((device.id, reason or DEFAULT_REASON) for device in matches)
    return withheld
