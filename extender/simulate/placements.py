"""Writes where and when each pod ran, for other tools to check."""

import csv
from collections.abc import Iterable
from typing import TextIO

from extender.simulate.replay import Run
from extender.simulate.shape import Machine


def write_placements(file: TextIO, runs: Iterable[Run], machines: Iterable[Machine]) -> None:
    by_name = {machine.name: machine for machine in machines}
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["job", "gpus", "submit", "start", "end", "node", "devices"])
    for task, submit, start, end, node, mask in sorted(runs):
        devices = " ".join(by_name[node].physical_ids(mask))
        if devices.startswith(("=", "+", "-", "@")):  # A spreadsheet would run it as a formula.
            devices = f"'{devices}"
        writer.writerow([task.number, task.workload.size, submit, start, end, node, devices])
