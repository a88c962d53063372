"""fabricfit.io/status: what the plugin knows about its node right now."""

from pydantic import Field

from extender.records.base import DeviceId, Record


class Status(Record):
    KEY = "fabricfit.io/status"

    withheld: dict[DeviceId, str] = Field(default_factory=dict)
    active: tuple[int, ...] = ()
    active_only: bool = False
    unavailable: dict[int, str] = Field(default_factory=dict)
    held: dict[str, tuple[DeviceId, ...]] = Field(default_factory=dict)
    blocked: str | None = None
