"""Quantities and durations, as people and the API server spell them."""

import re
from fractions import Fraction
from functools import lru_cache

MOST_COUNTED = 1_000_000
_LONGEST = 64
_SCALES = {
    "": Fraction(1),
    **{unit: Fraction(1000) ** -power for power, unit in enumerate("mun", 1)},
    **{unit: Fraction(1000) ** power for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_QUANTITY = re.compile(rf"([+-]?{_NUMBER})(?:[eE]([+-]?[0-9]{{1,2}})|([A-Za-z]*))")

_SECONDS = {
    spelling: seconds
    for spellings, seconds in [
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86_400),
        ("w week weeks", 604_800),
    ]
    for spelling in spellings.split()
}
_SPAN = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")


def _quoted(value: object) -> str:
    return repr(str(value)[:_LONGEST])


def parse_quantity(value: object) -> Fraction:
    """The exact value of a Kubernetes quantity such as 2, "2000m", "2e0" or "1Gi"."""
    return _parse_quantity(str(value).strip()[: _LONGEST + 1])


@lru_cache(maxsize=1024)
def _parse_quantity(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text) if len(text) <= _LONGEST else None
    if match is None or (match[3] or "") not in _SCALES:
        raise ValueError(f"{_quoted(text)} is not a quantity")
    scale = Fraction(10) ** int(match[2]) if match[2] else _SCALES[match[3]]
    return Fraction(match[1]) * scale


def parse_count(value: object) -> int:
    """A quantity that counts whole devices."""
    count, denominator = parse_quantity(value).as_integer_ratio()
    if count < 0 or denominator != 1:
        raise ValueError(f"{_quoted(value)} is not a whole number of devices")
    if count > MOST_COUNTED:
        raise ValueError(f"{_quoted(value)} is more than {MOST_COUNTED:,} devices")
    return count


def parse_duration(value: object) -> float:
    """Seconds in "90s", "1h30m", "2 days" or a bare number."""
    text = str(value).strip().lower()
    if 0 < len(text) <= _LONGEST:
        if re.fullmatch(_NUMBER, text):
            return float(text)
        spans = _SPAN.findall(text)
        if not _SPAN.sub("", text) and all(unit in _SECONDS for _, unit in spans):
            return float(sum(float(number) * _SECONDS[unit] for number, unit in spans))
    raise ValueError(f"{_quoted(value)} is not a duration; write it like 90s, 15m, 1h30m or 2d")


def format_duration(seconds: float) -> str:
    """The two leading units of a duration, as kubectl prints ages."""
    minutes, second = divmod(max(0, round(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    parts = [(days, "d"), (hour, "h"), (minute, "m"), (second, "s")]
    first = next((index for index, (count, _) in enumerate(parts) if count), 3)
    return "".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count) or "0s"
