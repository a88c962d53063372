"""The fleet map's data. Nodes in the same state share one drawing, which keeps it small."""

from functools import lru_cache
from typing import Any

import orjson

from extender.core.status.groups import Group, arrange
from extender.core.status.summary import Closure, Shape, Summary

Nested = int | list["Nested"]


def fleet_map(summary: Summary) -> bytes:
    """Three lists with an entry for each node that has GPUs; `shape` points into `shapes`."""
    drawn = {
        name: shape
        for name, shape in summary.shapes.items()
        if shape.closure is not Closure.NO_TOPOLOGY
    }
    numbers = {shape: number for number, shape in enumerate(dict.fromkeys(drawn.values()))}
    return orjson.dumps(
        {
            "name": list(drawn),
            "domain": [summary.node_infos[name].node.domain for name in drawn],
            "shape": [numbers[shape] for shape in drawn.values()],
            "shapes": [drawing(shape) for shape in numbers],
        }
    )


@lru_cache(maxsize=1 << 14)
def drawing(shape: Shape) -> dict[str, Any]:
    """`cells` has a letter for each device, and `groups` nests their positions."""
    width = shape.table.width
    return {
        "resource": shape.resource,
        "cells": "".join(_letter(shape, position) for position in range(width)),
        "groups": _nested(arrange(shape.table)) if width else [],
        "free": shape.free,
        "largest": max((size for size, count in shape.fits.items() if count), default=0),
        "fits": [size for size, count in shape.fits.items() if count],
        "withheld": shape.withheld.bit_count(),
        "unavailable": shape.unavailable,
        "held": shape.held.bit_count(),
        "closed": shape.closure,
        "fragmented": shape.fragmented,
        "urgency": shape.urgency,
    }


def _letter(shape: Shape, position: int) -> str:
    """The first letter of its state; W or H if it is withheld or held as well as in use."""
    also = {"W": shape.withheld & shape.used, "H": shape.held & shape.used}
    letters = (letter for letter, mask in also.items() if mask >> position & 1)
    return next(letters, shape.state_of(position)[0])


@lru_cache(maxsize=1024)
def _nested(group: Group) -> Nested:
    return [_nested(part) for part in group.parts] if group.parts else group.positions()[0]
