"""fabricfit.io/status: what the plugin knows about its node right now."""

from pydantic import Field

from extender.records.base import DeviceId, Record, Whole


class Status(Record):
    KEY = "fabricfit.io/status"

    withheld: dict[DeviceId, str] = Field(default_factory=dict)
    active: tuple[Whole, ...] = ()
    active_only: bool = False
    unavailable: dict[Whole, str] = Field(default_factory=dict)
    held: dict[str, tuple[DeviceId, ...]] = Field(default_factory=dict)
    blocked: str | None = None
