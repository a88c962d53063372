"""The simulated hardware, and its valid sets by a reckoning that owes nothing to the core."""

from itertools import combinations

from extender.lab.topologies import RESOURCE, device_ids, h100, is_valid_set


def _board(count, **sets):
    devices = [{"id": str(number)} for number in range(count)]
    return {"version": 1, "resource": RESOURCE, "devices": devices, **sets}


def crossing():
    """Sets that overlap without nesting, in sizes that are not all powers of two."""
    sets = ["012345", "0123", "2345", "012", "345", "01", "12", "34", "45", "05", *"012345"]
    return _board(6, partitions=[{"id": n, "devices": list(ids)} for n, ids in enumerate(sets)])


def mesh():
    """Any two or more of four pairs, or one chip."""
    singles = [{"devices": [device]} for device in "01234567"]
    cells = [list(cell) for cell in ("01", "23", "45", "67")]
    return _board(8, partitions=singles, meshes=[{"cells": cells, "sizes": [2, 4, 6, 8]}])


BOARDS = {"h100": h100, "crossing": crossing, "mesh": mesh}


def valid_sets(topology):
    ids = device_ids(topology)
    subsets = (each for size in range(len(ids)) for each in combinations(ids, size + 1))
    return [frozenset(each) for each in subsets if is_valid_set(topology, each)]


def spell(devices):
    return "".join(sorted(devices))
