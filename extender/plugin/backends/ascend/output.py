"""Reads what npu-smi prints. Column widths differ between releases, so none is relied on."""

import re
from itertools import pairwise
from typing import NamedTuple

from extender.records.pci import normalise_pci
from extender.runtime.errors import clipped

_HEALTH_STATES = ("OK", "Warning", "Alarm", "Critical", "UNKNOWN")
_NO_ADDRESS = "NA"
_FABRIC_LINKS = ("HCCS", "HCCS_SW", "XLink", "XLink_SW", "SIO")
_PROCESS = re.compile(r"Process id: *([0-9]{1,9}) +Process name:(.*?)Process memory")
_TABLE_ROW = re.compile(r"\|([^|]*)\|([^|]*)")
_TOPO_LABEL = re.compile(r"(?:NPU|Phy-ID)([0-9]{1,9})")
# Lines that can stand around a process list without being part of it.
_PROCESS_LIST_FRAME = ("NPU ID", "Chip Count", "Chip ID", "Get pid name failed")
# The driver's library can print this as it loads, and then work as usual.
_LIBRARY_NOISE = "DrvMngGetConsoleLogLevel failed"


class Unreadable(ValueError):
    def __init__(self, line: str) -> None:
        super().__init__(repr(clipped(" ".join(line.split()), 120)) if line.strip() else "nothing")


class Slot(NamedTuple):
    """What `-i` and `-c` take."""

    card: int
    chip: int

    def __str__(self) -> str:
        return f"card {self.card} chip {self.chip}"


class MappedChip(NamedTuple):
    slot: Slot
    logic: int
    physical: int | None  # Only the 910C and the 950 have this column.
    name: str


class Health(NamedTuple):
    state: str
    detail: str
    codes: frozenset[str]


class Process(NamedTuple):
    pid: int
    name: str

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})" if self.name else f"pid {self.pid}"


def read_fields(text: str) -> dict[str, str]:
    """The `key : value` lines. A key's first value stands: a card's MCU comes after its chips."""
    fields: dict[str, str] = {}
    for line in _lines(text):
        key, colon, value = line.partition(":")
        if colon:
            fields.setdefault(key.strip(), value.strip())
    return fields


def read_message(text: str) -> str:
    """The gist of a failed call, less the confirmation prompt."""
    lines = _lines(text)
    gist = next((line for line in lines if "not permitted" in line), None)
    return clipped(gist or read_fields(text).get("Message") or "".join(lines[-1:]), 120)


def read_map(text: str) -> list[MappedChip]:
    """`info -m`. Rows with no logic id are management controllers, and are left out."""
    lines = _lines(text)
    start = next((at for at, line in enumerate(lines) if line.startswith("NPU ID")), None)
    if start is None:
        raise Unreadable("".join(lines[:1]))
    columns = re.split(r"\s{2,}|\t", lines[start])
    logic_column = "NPU ID" if "Slot ID" in columns else "Chip Logic ID"  # The former on a 950.
    chips = []
    for line in lines[start + 1 :]:
        row = dict(zip(columns, line.split(maxsplit=len(columns) - 1), strict=False))
        card, chip, logic, physical, name = (
            row.get(column, "")
            for column in ("NPU ID", "Chip ID", logic_column, "Chip Phy-ID", "Chip Name")
        )
        # A 910C that had lost its physical id would pass for a 910A.
        if name and _numbers(card, chip, logic, physical or "0"):
            number = int(physical) if physical else None
            chips.append(MappedChip(Slot(int(card), int(chip)), int(logic), number, name))
    if not chips:
        raise Unreadable(lines[min(start + 1, len(lines) - 1)])
    return chips


def read_remap(text: str) -> tuple[Slot, int]:
    """`info -t phyid-remap`: the slot and the logic id that belong to a physical id."""
    card, chip, logic = (_number(text, key) for key in ("NPU ID", "Chip ID", "Chip Logic ID"))
    return Slot(card, chip), logic


def read_addresses(text: str) -> dict[Slot, str | None]:
    """`info`: each chip's PCI address. A chip takes two lines, the first of which has its health.

    One whose lines are garbled is left out.
    """
    addresses = {}
    for (card, health), (chip, bus_id) in pairwise(map(_first_cells, _lines(text))):
        address = normalise_pci(bus_id)
        if health in _HEALTH_STATES and _numbers(card, chip) and (address or bus_id == _NO_ADDRESS):
            addresses[Slot(int(card), int(chip))] = address
    if not addresses:
        raise Unreadable("".join(_lines(text)[-1:]))
    return addresses


def read_links(text: str) -> dict[int, set[int]]:
    """`info -t topo`: for each row of the matrix, its peers on the fabric."""
    rows = [line.split() for line in _lines(text)]
    header, *body = [row for row in rows if _TOPO_LABEL.fullmatch(row[0])] or [[]]
    if not body:
        raise Unreadable("".join(_lines(text)[:1]))
    columns = [int(match[1]) for label in header if (match := _TOPO_LABEL.fullmatch(label))]
    shortest = min(body, key=len)
    if len(body) != len(columns) or len(shortest) <= len(columns):
        raise Unreadable(" ".join(shortest))
    return {
        number: {
            peer for peer, link in zip(columns, row[1:], strict=False) if link in _FABRIC_LINKS
        }
        for number, row in zip(columns, body, strict=True)
    }


def read_health(text: str) -> Health:
    """`info -t health`."""
    fields = read_fields(text)
    state = _choice(
        text, "Health Status" if "Health Status" in fields else "Health", _HEALTH_STATES
    )
    codes, meaning = (fields.get(key, "NA") for key in ("Error Code", "Error Information"))
    detail = ": ".join(each for each in (codes, meaning) if each not in ("NA", ""))
    return Health(state, clipped(detail, 160), frozenset(codes.split()) - {"NA"})


def read_processes(text: str) -> tuple[Process, ...]:
    """`info -t proc-mem`. An empty list has to be stated, never merely implied."""
    lines = [line for line in _lines(text) if not line.startswith(_PROCESS_LIST_FRAME)]
    processes = []
    for line in lines or [""]:
        if match := _PROCESS.match(line):
            processes.append(Process(int(match[1]), match[2].strip()))
        elif not line.startswith("No process in device"):
            raise Unreadable(line)
    return tuple(processes)


def read_share_flag(text: str) -> bool:
    """`info -t device-share`."""
    return _choice(text, "Device-share Status", ("True", "False")) == "True"


def read_confirmation(text: str) -> None:
    """`set`, which reports its result as well as exiting with it."""
    _choice(text, "Status", ("OK",))


def _lines(text: str) -> list[str]:
    stripped = map(str.strip, text.splitlines())
    return [line for line in stripped if line and not line.startswith(_LIBRARY_NOISE)]


def _first_cells(line: str) -> tuple[str, str]:
    """The first word of a table row's first cell, and its second cell. Empty for other lines."""
    row = _TABLE_ROW.match(line)
    return (row[1].strip().partition(" ")[0], row[2].strip()) if row else ("", "")


def _numbers(*words: str) -> bool:
    return all(word.isdecimal() and len(word) < 10 for word in words)


def _choice(text: str, key: str, known: tuple[str, ...]) -> str:
    value = read_fields(text).get(key, "")
    if value not in known:
        raise Unreadable(_line_of(text, key))
    return value


def _number(text: str, key: str) -> int:
    value = read_fields(text).get(key, "")
    if not _numbers(value):
        raise Unreadable(_line_of(text, key))
    return int(value)


def _line_of(text: str, key: str) -> str:
    lines = _lines(text)
    return next((line for line in lines if line.startswith(key)), "".join(lines[:1]))
