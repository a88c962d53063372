"""When a pod ends by itself. No container runs, so its manifest has to say."""

import math
import re
from contextlib import suppress

from extender.core.units import parse_duration
from extender.lab.api import Json
from extender.lab.standin.machine import Ending
from extender.records.pods import EXPECTED_DURATION

JOB_SECONDS = 20

_SLEEP = re.compile(r"\bsleep\s+(inf|[0-9.]+[smhd]?)")


def ending_of(pod: Json) -> Ending:
    deadline = pod["spec"].get("activeDeadlineSeconds", math.inf)
    seconds = _run_time(pod)
    return Ending(seconds, "Succeeded") if seconds <= deadline else Ending(deadline, "Failed")


def _run_time(pod: Json) -> float:
    metadata, spec = pod["metadata"], pod["spec"]
    if spec["restartPolicy"] == "Always":
        return math.inf
    with suppress(ValueError):
        if sleeps := [found for each in spec["containers"] if (found := _sleeps(each))]:
            return max(map(sum, sleeps))
    with suppress(KeyError, ValueError):
        return parse_duration(metadata["annotations"][EXPECTED_DURATION])
    kinds = [owner["kind"] for owner in metadata.get("ownerReferences", [])]
    return JOB_SECONDS if "Job" in kinds else math.inf


def _sleeps(container: Json) -> list[float]:
    line = " ".join([*container.get("command", []), *container.get("args", [])])
    return [math.inf if typed == "inf" else parse_duration(typed) for typed in _SLEEP.findall(line)]
