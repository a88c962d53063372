from hypothesis import given
from hypothesis import strategies as st

from extender.core.board import Board
from extender.core.fleet import Fleet, Host

BOARD = Board.of(4, [0b1111, 0b0011, 0b1100, 1, 2, 4, 8])

changes = st.lists(
    st.tuples(
        st.sampled_from("abcdef"),
        st.sampled_from([None, 0, 0, 0, 1, 3, 5, 15]),
        st.sampled_from([None, "x", "y"]),
    )
)


def names(fleet, size, allowed=None):
    return [found for _, hosts in fleet.tiers(size, allowed) if (found := [h.name for h in hosts])]


def test_tiers_go_from_least_damage_to_most():
    fleet = Fleet()
    for name, busy in {"idle": 0, "pair": 0b0011, "single": 0b0001, "full": 0b1111}.items():
        fleet.put(Host(name, BOARD, busy))
    assert names(fleet, 1) == [["single"], ["pair"], ["idle"]]
    assert names(fleet, 1, {"idle", "full", "unknown"}) == [["idle"]]


def test_few_allowed_names_and_many_give_the_same_hosts():
    fleet = Fleet()
    for number in range(16):
        fleet.put(Host(f"{number:02}", BOARD, number))
    few = {"00", "03", "05", "15"}
    assert names(fleet, 2, few) == names(fleet, 2, few | {f"absent-{n}" for n in range(100)})


@given(changes)
def test_the_indexes_follow_every_change(changes):
    fleet = Fleet()
    for name, busy, domain in changes:
        if busy is None:
            fleet.remove(name)
        else:
            fleet.put(Host(name, BOARD, busy, (), domain))
        hosts = fleet.hosts.values()
        for size in (1, 2, 3, 4):
            fitting = {host.name for host in hosts if BOARD.fits(host.busy, size)}
            assert {name for tier in names(fleet, size) for name in tier} == fitting
            assert fleet.fits(size) == bool(fitting)
        idle = [fleet.hosts[name] for name in fleet.idle_names()]
        assert sorted(h.name for h in idle) == sorted(h.name for h in hosts if not h.busy)
        spare = [sum(o.domain == h.domain for o in idle) if h.domain else 0 for h in idle]
        assert spare == sorted(spare)
