"""The regressions in regressions/*.toml.

In `file`, putting `new` for `old` brings back the fault of a report in docs/field-reports.md, and
`test` must then fail. `python -m tests.reports N` tries it in a scratch copy.
"""

import tomllib
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).parents[2]
REPORTS = range(1, 70)


class Regression(NamedTuple):
    """A change that brings a reported fault back, and the test that must then fail."""

    report: int
    fault: str
    file: str
    old: str
    new: str
    test: str

    def applied_to(self, checkout):
        """The file's text with the fault in it."""
        text = (checkout / self.file).read_text()
        if (count := text.count(self.old)) != 1:
            raise LookupError(
                f"{self.file} has {self.old!r} {count} times, not once; "
                f"update report {self.report} in tests/reports/regressions"
            )
        return text.replace(self.old, self.new)


def read_regressions():
    files = sorted(Path(__file__).with_name("regressions").glob("*.toml"))
    entries = (entry for file in files for entry in tomllib.loads(file.read_text())["regression"])
    return sorted((Regression(**entry) for entry in entries), key=lambda each: each.report)
