"""Holds for tests, written as they are stored."""

from dataclasses import replace

from extender.records.holds import HoldEntry


def make_hold(key, devices, *, deadline, holder="somebody", why="preemption", **more):
    stored = {"key": key, "devices": [*devices], "for": holder, "why": why}
    entry = HoldEntry.model_validate(stored | {"deadline": "2030-01-01T00:00:00Z"})
    return replace(entry.to_hold(), deadline=deadline, **more)
