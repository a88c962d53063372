"""What any backend's survey says about the node."""

from collections.abc import Iterator

from extender.plugin.backends.base import Discovery
from extender.plugin.doctor.checks import Check, failed, failed_because, passed, warned

_RETURNS = "remove the cause, and they return with no restart"


def check_survey(discover: Discovery, *, may_be_empty: bool) -> Iterator[Check]:
    if discover.blocked or discover.topology is None:
        yield failed_because("devices", discover.blocked or "the backend sees no hardware")
        return
    count, withheld = len(discover.topology.devices), len(discover.withheld)
    if not count:
        report = warned if may_be_empty else failed
        yield report("devices", "the node has none", "check the driver, and the choice of backend")
    elif withheld == count:
        yield failed("devices", f"all {count} would be withheld", _RETURNS)
    elif withheld:
        yield warned("devices", f"{withheld} of {count} would be withheld", _RETURNS)
    else:
        sets = ", ".join(map(str, discover.topology.to_layout().board.sizes))
        yield passed("devices", f"{count} of {discover.topology.resource}, in sets of {sets}")
    if discover.unavailable:
        numbers = ", ".join(map(str, sorted(discover.unavailable)))
        reasons = "; ".join(dict.fromkeys(discover.unavailable.values()))
        yield warned("partitions", f"{numbers} cannot be used: {reasons}", _RETURNS)
