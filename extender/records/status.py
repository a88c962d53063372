"""fabricfit.io/status: what the plugin knows about its node right now."""

from pydantic import Field

from extender.records.base import MOST_ENTRIES, DeviceId, Record, Whole
from extender.records.topology import MOST_PARTITIONS


class Status(Record):
    KEY = "fabricfit.io/status"

    withheld: dict[DeviceId, str] = Field(default_factory=dict)
    active: tuple[Whole, ...] = Field(default=(), max_length=MOST_PARTITIONS, fail_fast=True)
    activates: bool = False
    active_only: bool = False
    unavailable: dict[Whole, str] = Field(default_factory=dict)
    held: dict[str, tuple[DeviceId, ...]] = Field(default_factory=dict, max_length=MOST_ENTRIES)
    blocked: str | None = None
