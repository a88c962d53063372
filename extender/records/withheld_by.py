"""fabricfit.io/withheld-by: who withheld each chip with `fabricfit withhold`, and when."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from pydantic import Field

from extender.core.layout import Device
from extender.records import withhold
from extender.records.base import MOST_ENTRIES, BadRecord, Moment, Part, Record


class Attribution(Part):
    user: str | None = None  # None if the API server would not say.
    at: Moment
    reason: str  # Tells whether somebody has edited the chip's entry by hand since.


class WithheldBy(Record):
    KEY = "fabricfit.io/withheld-by"

    devices: dict[str, Attribution] = Field(default_factory=dict, max_length=MOST_ENTRIES)


def read_attributions(
    annotations: Mapping[str, str], reasons: Mapping[str, str], devices: Sequence[Device]
) -> dict[str, Attribution]:
    """By device id, for the chips that are still withheld for the recorded reason.

    The record protects nothing, so an unreadable one counts as absent.
    """
    record = None
    with suppress(BadRecord):
        record = WithheldBy.find(annotations)
    return {
        device.id: attribution
        for name, attribution in (record.devices if record else {}).items()
        for device in withhold.match_devices(name, devices)
        if reasons.get(device.id) == attribution.reason
    }


def write_attributions(by_id: Mapping[str, Attribution], devices: Sequence[Device]) -> str | None:
    named = {withhold.lasting_name(d, devices): by_id[d.id] for d in devices if d.id in by_id}
    return WithheldBy(devices=named).dump() if named else None
