"""Numbers, durations and dates in a trace, however the locale spells them.

What one cell leaves open, such as 1,234 or 01/02/2024, the other cells may settle. If they do
not, the cell is refused.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from enum import StrEnum

from dateutil import parser as dates

from extender.core.units import parse_duration
from extender.runtime.errors import clipped

_PLAIN = re.compile(r"[+-]?\d+(\.0|\.\d\d?|\.\d{4,})?")
_NUMERIC = re.compile(r"[+-]?[\d.,'\u2019\s]*\d[.,]?([eE][+-]?\d+)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WITH_MARK = {
    mark: re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group}'\u2019\s]\d{{3}})+)([{mark}]\d*)?(e.*)?")
    for mark, group in (".,", ",.")
}
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
_YEAR_LAST = re.compile(r"(\d\d?)([/.-])(\d\d?)\2\d{2,4}\b")
_DATED = re.compile(
    r"^\d+([/.-])\d\d?\1\d|^\d{8}T|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE
)
_TRUTH = {
    **dict.fromkeys(["true", "yes", "y", "1", "x"], True),
    **dict.fromkeys(["false", "no", "n", "0"], False),
}
_SERIAL_DAY = re.compile(r"4\d{4}([.,]\d+)?")  # From 2009 to 2036.
_NO_VALUE = frozenset(
    ["", "-", "n/a", "na", "nan", "nat", "none", "<none>", "null", "unknown", "unlimited"]
)
_LARGEST = 1e20
_EPOCH_MILLISECONDS = (1e12, 4e12)  # From 2001 to 2096.
_LATEST = 1e11  # Seconds; some three thousand years.
_MONTHS = 12
_DAY = 86_400


class DateStyle(StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"
    SERIAL = "serial"  # A spreadsheet's count of days.
    SECONDS = "seconds"


_ORDERS = (DateStyle.DAY_FIRST, DateStyle.MONTH_FIRST)


def _quoted(text: str) -> str:
    return repr(clipped(text, 40))


class Numbers:
    """Reads the numbers of one file."""

    def __init__(self, cells: Iterable[str]) -> None:
        numeric = [text.lower() for text in set(cells) if _NUMERIC.fullmatch(text)]
        marks = [m for m, form in _WITH_MARK.items() if all(map(form.fullmatch, numeric))]
        self._mark = marks[0] if len(marks) == 1 else None

    def number(self, text: str) -> float:
        value = float(text if _PLAIN.fullmatch(text) else self._plain(text))
        if abs(value) > _LARGEST:
            raise ValueError(f"{_quoted(text)} is too large")
        return value

    def whole(self, text: str) -> int:
        value = self.number(text)
        if not value.is_integer():
            raise ValueError(f"{_quoted(text)} is not a whole number")
        return int(value)

    def count(self, text: str) -> int:
        self.amount(text)
        return self.whole(text)

    def amount(self, text: str) -> float:
        if (value := self.number(text)) < 0:
            raise ValueError(f"{_quoted(text)} is negative")
        return value

    def seconds(self, text: str, unit: float = 1) -> float:
        """A number of units, a clock reading such as 26:03:00, or words such as 1h30m."""
        if _NUMERIC.fullmatch(text):
            return self.amount(text) * unit
        if clock := _CLOCK.fullmatch(text):
            days, hours, minutes, seconds = (float(p.replace(",", ".")) for p in clock.groups("0"))
            return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        return parse_duration(text)

    def _plain(self, text: str) -> str:
        if not self._mark and _EITHER_WAY.fullmatch(text):
            digits = re.sub("[.,]", "", text)
            raise ValueError(
                f"{text} may be a fraction or {digits}; write {digits}, or {text}0 for the fraction"
            )
        for mark in self._mark or _WITH_MARK:
            if _NUMERIC.fullmatch(text) and _WITH_MARK[mark].fullmatch(text.lower()):
                return re.sub(rf"[^\deE+{mark}-]", "", text).replace(",", ".")
        raise ValueError(f"{_quoted(text)} is not a number")


class Moments:
    """Reads one file's dates, or its seconds since any fixed moment. No zone means UTC."""

    def __init__(self, cells: Sequence[str], numbers: Numbers, style: DateStyle | None) -> None:
        self._numbers = numbers
        self._dated: bool | None = None
        orders = {_evident_order(match) for match in map(_YEAR_LAST.match, cells) if match} - {None}
        self._style = style or (orders.pop() if len(orders) == 1 else None)
        self._looks_serial = all(map(_SERIAL_DAY.fullmatch, cells))

    def moment(self, text: str, unit: float = 1) -> float:
        dated = bool(_DATED.search(text))
        if dated:
            date = self._date(text)
            seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
        else:
            seconds = self._offset(text, unit)
        if self._dated not in (None, dated):
            raise ValueError(f"{_quoted(text)} mixes dates with offsets; use one kind throughout")
        self._dated = dated
        return seconds

    def _offset(self, text: str, unit: float) -> float:
        if self._style is DateStyle.SERIAL:
            return round(self._numbers.number(text) * _DAY, 3)
        if self._looks_serial and self._style is not DateStyle.SECONDS:
            raise ValueError(
                f"{text} may be seconds or a spreadsheet's day number; "
                "give --dates seconds or --dates serial"
            )
        if not text[-1].isdecimal() and not text[0].isdecimal():
            raise _not_a_time(text)
        seconds = self._numbers.seconds(text, unit)
        if _EPOCH_MILLISECONDS[0] <= seconds < _EPOCH_MILLISECONDS[1]:
            return seconds / 1000
        if seconds > _LATEST:
            raise ValueError(
                f"{_quoted(text)} is too large; write seconds, or a date like 2024-01-31 09:30:00"
            )
        return seconds

    def _date(self, text: str) -> datetime:
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            return self._local_date(text)

    def _local_date(self, text: str) -> datetime:
        day_first = False
        if match := _YEAR_LAST.match(text):
            evident = _evident_order(match)
            if self._style not in _ORDERS or evident not in (None, self._style):
                raise ValueError(
                    f"cannot tell the day from the month in {_quoted(text)}; write dates like "
                    "2024-01-31, or give --dates day-first or month-first to match every row"
                )
            day_first = self._style is DateStyle.DAY_FIRST
        try:
            date = dates.parse(text, default=datetime.min, dayfirst=day_first)
        except (ValueError, OverflowError):
            date = datetime.min
        if date.year == datetime.min.year:
            raise _not_a_time(text)
        return date


def _not_a_time(text: str) -> ValueError:
    return ValueError(
        f"{_quoted(text)} is not a time; write seconds, or a date like 2024-01-31 09:30:00"
    )


def _evident_order(date: re.Match[str]) -> DateStyle | None:
    if int(date[3]) > _MONTHS:
        return DateStyle.MONTH_FIRST
    return DateStyle.DAY_FIRST if int(date[1]) > _MONTHS or date[2] == "." else None


def has_value(text: str) -> bool:
    """False for the ways in which exports say that there is no such time."""
    return text.lower() not in _NO_VALUE


def truth(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError(f"{_quoted(text)} is neither true nor false")
    return _TRUTH[text.lower()]
