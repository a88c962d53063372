"""The fleet map's data. Nodes in the same state share one drawing, which keeps it small."""

from functools import lru_cache
from typing import Any

import orjson

from extender.core.picture_census import Census, Closure, Shape
from extender.core.picture_groups import Group, arrange

Nested = int | list["Nested"]


def fleet_map(census: Census) -> bytes:
    """Three lists with an entry for each node that has GPUs; `shape` points into `shapes`."""
    drawn = [
        (account.node, shape)
        for account, shape in zip(census.accounts.values(), census.shapes.values(), strict=True)
        if shape.closure is not Closure.NO_TOPOLOGY
    ]
    numbers: dict[Shape, int] = {}
    return orjson.dumps(
        {
            "name": [node.name for node, _ in drawn],
            "domain": [node.domain for node, _ in drawn],
            "shape": [numbers.setdefault(shape, len(numbers)) for _, shape in drawn],
            "shapes": [drawing(shape) for shape in numbers],
        }
    )


@lru_cache(maxsize=1 << 14)
def drawing(shape: Shape) -> dict[str, Any]:
    """`cells` has the first letter of each device's state; `groups` nests their positions."""
    width = shape.table.width
    return {
        "resource": shape.resource,
        "cells": "".join(shape.state_of(position)[0] for position in range(width)),
        "groups": _nested(arrange(shape.table)) if width else [],
        "free": shape.free,
        "largest": max((size for size, count in shape.fits.items() if count), default=0),
        "withheld": shape.withheld.bit_count(),
        "held": shape.held.bit_count(),
        "closed": shape.closure,
        "fragmented": shape.fragmented,
        "urgency": shape.urgency,
    }


@lru_cache(maxsize=1024)
def _nested(group: Group) -> Nested:
    return [_nested(part) for part in group.parts] if group.parts else group.positions()[0]
