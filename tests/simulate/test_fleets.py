from collections import Counter

import pytest

from extender.core.pod import Workload
from extender.runtime.errors import UserError
from extender.simulate import shape
from extender.simulate.trace import Task, Trace


def racks_of(board, nodes, racks=None, per_rack=None):
    [fleet] = shape.fleets(board, [nodes], racks, per_rack)
    return list(Counter(machine.domain for machine in fleet if machine.domain).values())


def test_sizes_may_be_listed_repeated_or_stepped():
    fleets = shape.fleets("hgx-h100", ["9, 2", "4-8:2", "2-3"], None, None)
    assert list(map(len, fleets)) == [2, 3, 4, 6, 8, 9]


@pytest.mark.parametrize("nodes", ["0", "many", "8-4", "4-8:0", "1,000", "1-500", "100001"])
def test_a_size_that_cannot_be_meant_is_refused(nodes):
    with pytest.raises(UserError, match="--nodes"):
        shape.fleets("hgx-h100", [nodes], None, None)


def test_gb200_trays_fill_racks_of_18_unless_told_otherwise():
    assert racks_of("gb200", "40") == [18, 18, 4]
    assert racks_of("gb200", "40", racks=3) == [14, 13, 13]
    assert racks_of("hgx-h100", "40", per_rack=16) == [16, 16, 8]
    assert racks_of("hgx-h100", "40") == []


def test_a_job_larger_than_a_node_is_a_gang_of_whole_nodes():
    shapes = [(8, 1), (16, 1), (12, 1), (4, 4), (16, 2)]
    tasks = [Task(0, 0, 3600, Workload(size), pods=pods) for size, pods in shapes]
    trace = Trace("t", tasks).as_gangs(8)
    assert [(task.workload.size, task.pods) for task in trace.tasks] == [
        (8, 1),
        (8, 2),
        (8, 2),
        (4, 4),
        (8, 4),
    ]
    assert trace.adjusted == {"rounded up to whole nodes": (1, 16)}
