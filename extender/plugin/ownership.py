"""The durable record of which partitions are active, and which of them are ours.

Fabric Manager records no owner, and after a restart in its resilient form it must be told what
was active before it will answer anything.
"""

import asyncio
import logging
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import orjson

from extender.records.base import VERSION, BadRecord, Record
from extender.runtime.durable import replace_file
from extender.runtime.errors import UserError

log = logging.getLogger(__name__)

STATE_FILE = "partitions.json"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Ownership(NamedTuple):
    active: frozenset[int] = frozenset()
    owned: frozenset[int] = frozenset()  # Written before the activation, so it may not be active.


class Store(Protocol):
    async def load(self) -> Ownership | None:
        """None if nothing is known."""

    async def save(self, ownership: Ownership) -> None:
        """Raises OSError."""


class _Saved(Record):
    KEY = STATE_FILE

    boot: str = ""
    active: tuple[int, ...] = ()
    owned: tuple[int, ...] = ()


def this_boot() -> str:
    with suppress(OSError):
        return _BOOT_ID.read_text().strip()
    return ""


class StateFile:
    """A Store that a crash or a power cut leaves whole, in either its old or its new state."""

    def __init__(self, folder: Path, boot: str) -> None:
        self._path, self._boot = folder / STATE_FILE, boot

    async def load(self) -> Ownership | None:
        try:
            return await asyncio.to_thread(self._load)
        except OSError as error:
            raise UserError(
                f"cannot keep {self._path}: {error.strerror}; "
                "set state_dir to a writable folder that outlasts reboots"
            ) from error

    async def save(self, ownership: Ownership) -> None:
        active, owned = (tuple(sorted(numbers)) for numbers in ownership)
        text = _Saved(boot=self._boot, active=active, owned=owned).dump()
        await asyncio.to_thread(replace_file, self._path, text.encode())

    def _load(self) -> Ownership | None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # Better to learn now than at the first pod that we cannot write.
        tempfile.TemporaryFile(dir=self._path.parent).close()
        if not self._path.exists():
            return None
        try:
            document = orjson.loads(self._path.read_bytes())
            self._refuse_later_version(document)
            saved = _Saved.from_document(document)
        except (orjson.JSONDecodeError, BadRecord) as error:
            aside = self._path.replace(self._path.with_suffix(".unreadable"))
            log.error("set the state file aside as %s: %s", aside, error)
            return None
        if saved.boot != self._boot:
            return Ownership()  # No partition survives a reboot.
        return Ownership(frozenset(saved.active), frozenset(saved.owned))

    def _refuse_later_version(self, document: object) -> None:
        version = document.get("version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise UserError(
                f"{self._path} has version {version}, but this fabricfit reads version {VERSION}; "
                "upgrade fabricfit, or remove the file to adopt the running pods' partitions anew"
            )
