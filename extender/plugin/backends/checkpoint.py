"""Keeps what the plugin has learned in the state folder, in a file named by the record's key.

A failure is only logged, since it costs no more than what a later start would have known.
"""

import logging
from pathlib import Path
from typing import TypeVar

from extender.records.base import BadRecord, Record
from extender.runtime.durable import replace_file

log = logging.getLogger(__name__)

RecordT = TypeVar("RecordT", bound=Record)


def recall(kind: type[RecordT], state_dir: Path) -> RecordT:
    path = state_dir / kind.KEY
    try:
        return kind.parse(path.read_text(errors="replace"))
    except FileNotFoundError:
        return kind()
    except (OSError, BadRecord) as error:
        log.warning("ignoring %s: %s", path, error)
        return kind()


def remember(record: Record, state_dir: Path) -> None:
    """It may block."""
    path = state_dir / record.KEY
    try:
        replace_file(path, record.dump().encode())
    except OSError as error:
        log.warning("cannot save %s for the next start: %s", path, error.strerror)
