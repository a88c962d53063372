from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.core.fleet import Fleet, Host, Occupant
from extender.core.placement.placer import TOP_GRADE, Placer
from extender.core.pod import Workload
from extender.records.boards import board_topology
from tests.core.strategies import boards, every_valid_set

BOARD = board_topology("hgx-b200").to_layout().board  # Adjacent pairs and halves.
MINUTE, HOUR, DAY = 60, 3600, 86_400
NOW = 100 * DAY


def pod(mask, age=HOUR, tenant="", **declared):
    return Occupant(mask, Workload(mask.bit_count(), tenant, **declared), NOW - age)


def host(name, *pods, domain=None, withheld=0, board=BOARD):
    return Host(name, board, sum(each.mask for each in pods) | withheld, list(pods), domain)


def fleet_of(*hosts):
    fleet = Fleet()
    for each in hosts:
        fleet.put(each)
    return fleet


def occupy(fleet, spot, job, now):
    spot.host.busy |= spot.mask
    spot.host.occupants = [*spot.host.occupants, Occupant(spot.mask, job, now)]
    fleet.put(spot.host)


def experienced():
    placer = Placer()
    for size in (1, 2, 4, 8):
        for _ in range(50):
            placer.learn(Workload(size, "brief"), 20 * MINUTE)
            placer.learn(Workload(size, "slow"), 5 * DAY)
    return placer


def where(placer, fleet, job, allowed=None):
    return placer.place(fleet, job, NOW, allowed).host.name


@pytest.mark.report(37)
def test_small_pods_fill_a_pair_then_a_half_then_a_node():
    fleet, placer, taken = fleet_of(host("a"), host("b")), Placer(), []
    for turn in range(9):
        spot = placer.place(fleet, Workload(1), turn * HOUR)
        occupy(fleet, spot, Workload(1), turn * HOUR)
        taken.append((spot.host.name, spot.mask))
    assert taken == [*(("a", 1 << device) for device in range(8)), ("b", 1)]


@given(
    st.lists(st.integers(0, 255), min_size=1, max_size=8),
    st.sampled_from([1, 2, 4]),
    st.sampled_from([0, 30, 10 * MINUTE, HOUR, 9 * DAY]),
    st.randoms(),
)
def test_with_no_history_and_pods_of_about_one_age_it_takes_the_least_damage(
    busy, size, age, chance
):
    def pods(mask):
        devices = (1 << device for device in range(8) if mask >> device & 1)
        return [pod(each, age * chance.uniform(1, 1.3), chance.choice("ab")) for each in devices]

    fleet = fleet_of(*(host(str(number), *pods(mask)) for number, mask in enumerate(busy)))
    damages = {
        (each.name, choice.mask): choice.damage
        for each in fleet.hosts.values()
        for choice in BOARD.choices(each.busy, size)
    }
    spot = Placer().place(fleet, Workload(size, "a"), NOW)
    assert (spot and damages[spot.host.name, spot.mask]) == min(damages.values(), default=None)


@pytest.mark.parametrize("knows", ["nothing", "history", "hints"])
@pytest.mark.parametrize(("visible", "gap"), [(0, 0.01), (3, 0.5), (1000, 0.01), (1000, HOUR)])
def test_a_shuffled_burst_that_needs_n_boards_lands_on_n_boards(knows, visible, gap):
    for seed in range(20):
        chance, sizes = Random(seed), [8] * (3 + seed % 6)
        fleet = fleet_of(*(host(str(number)) for number in range(len(sizes))))
        for _ in range(3 * len(sizes)):
            half = sizes.pop(chance.choice([i for i, size in enumerate(sizes) if size > 1])) // 2
            sizes += [half, half]
        chance.shuffle(sizes)
        placer = experienced() if knows == "history" else Placer()
        for turn, size in enumerate(sizes):
            hint = chance.choice([None, MINUTE, DAY, 30 * DAY]) if knows == "hints" else None
            job = Workload(size, chance.choice(["brief", "slow", "new"]), duration=hint)
            fleet.waiting = Counter(sizes[turn : turn + visible])
            spot = placer.place(fleet, job, NOW + turn * gap)
            assert spot, f"pod {turn} of {sizes} found no set"
            occupy(fleet, spot, job, NOW + turn * gap)


def test_after_a_restart_ages_alone_keep_a_pod_off_the_node_that_may_soon_empty():
    fleet = fleet_of(host("young", pod(0b1, 3 * MINUTE)), host("old", pod(0b1, 9 * DAY)))
    assert where(Placer(), fleet, Workload(1, "other")) == "old"


@pytest.mark.parametrize(
    ("tenant", "age", "joins"),
    [("ours", 10 * MINUTE, True), ("theirs", 10 * MINUTE, False), ("ours", 12 * HOUR, False)],
)
def test_a_pod_joins_those_of_its_group_that_started_lately(tenant, age, joins):
    fleet = fleet_of(host("a", pod(0b1, age, tenant)), host("b", pod(0b1, 8 * age, "theirs")))
    assert where(Placer(), fleet, Workload(1, "ours")) == ("a" if joins else "b")


def test_history_outweighs_age():
    def fleet():
        older, younger = pod(0b1, 10 * MINUTE, "brief"), pod(0b1, 2 * MINUTE, "slow")
        return fleet_of(host("older", older), host("younger", younger))

    assert where(Placer(), fleet(), Workload(1)) == "older"
    assert where(experienced(), fleet(), Workload(1)) == "younger"


def test_a_long_pod_breaks_a_pair_rather_than_pin_a_node_that_is_about_to_empty():
    ending = host("ending", pod(0b1, duration=HOUR + MINUTE))
    lasting = host("lasting", pod(0b11, duration=9 * DAY))
    assert where(Placer(), fleet_of(ending, lasting), Workload(1, duration=DAY)) == "lasting"


def test_within_a_node_a_long_pod_joins_the_long_neighbour():
    node = host("a", pod(0b1, duration=2 * HOUR), pod(0b1_0000, duration=9 * DAY))
    job = Workload(1, duration=DAY)
    assert Placer().place(fleet_of(node), job, NOW).mask == 0b10_0000


def test_a_used_node_goes_before_an_empty_one_however_soon_it_would_empty():
    fleet = fleet_of(host("empty"), host("used", pod(0b1111, duration=HOUR + 1)))
    assert where(Placer(), fleet, Workload(1, duration=30 * DAY)) == "used"


def test_a_node_that_a_withheld_chip_keeps_from_ever_being_whole_takes_the_small_pod():
    fleet = fleet_of(host("used", pod(0b1)), host("lame", withheld=0b1))
    assert where(Placer(), fleet, Workload(1)) == "lame"


@pytest.mark.parametrize("scale", [1, 20])
def test_an_idle_host_is_taken_from_no_domain_or_else_the_one_with_fewest_to_spare(scale):
    counts = {"large": 3 * scale, "small": 2 * scale, None: 5 * scale}
    fleet = fleet_of(
        *(host(f"{domain}-{n}", domain=domain) for domain in counts for n in range(counts[domain]))
    )
    racks = {name for name, each in fleet.hosts.items() if each.domain}
    assert where(Placer(), fleet, Workload(1)).startswith("None")
    assert where(Placer(), fleet, Workload(8), racks).startswith("small")
    grades = Placer().grade(fleet, Workload(1), NOW, set(fleet.hosts))
    assert TOP_GRADE == grades["None-0"] == grades["None-1"] > grades["small-0"] > grades["large-0"]


def test_grades_put_the_best_node_on_top_and_used_nodes_above_empty_ones():
    fleet = fleet_of(
        host("empty"),
        host("young", pod(0b1, 3 * MINUTE)),
        host("old", pod(0b1, 9 * DAY)),
        host("half", pod(0b1111, 3 * MINUTE)),
        host("full", pod(0xFF)),
        host("barred", pod(0b1, 20 * DAY)),
    )
    grades = Placer().grade(fleet, Workload(1, "other"), NOW, set(fleet.hosts) - {"barred"})
    assert grades == {"old": 10, "young": 9, "half": 8, "empty": 0}


@given(st.data())
def test_on_any_mix_of_boards_it_finds_a_free_valid_set_whenever_there_is_one(data):
    fleet, placer = Fleet(), data.draw(st.sampled_from([Placer, experienced]))()
    for number, board in enumerate(data.draw(st.lists(boards(), min_size=1, max_size=4))):
        withheld = data.draw(st.just(0) | st.integers(0, board.everything))
        fleet.put(host(str(number), board=board, withheld=withheld))
    for turn, size in enumerate(data.draw(st.lists(st.integers(1, 4), max_size=8))):
        job = Workload(size, data.draw(st.sampled_from(["brief", "slow"])))
        now, allowed = turn * HOUR, data.draw(st.sets(st.sampled_from("01234")))
        free = {
            (each.name, mask)
            for each in fleet.hosts.values()
            for mask in every_valid_set(each.board)
            if each.name in allowed and mask.bit_count() == size and not mask & each.busy
        }
        spot, grades = (
            placer.place(fleet, job, now, allowed),
            placer.grade(fleet, job, now, allowed),
        )
        assert set(grades) == {name for name, _ in free}
        assert bool(spot) == bool(free)
        if spot:
            assert (spot.host.name, spot.mask) in free
            assert grades[spot.host.name] == TOP_GRADE
            assert all(0 <= grade <= TOP_GRADE for grade in grades.values())
            occupy(fleet, spot, job, now)


def crowded(nodes):
    masks = [0b1, 0b11, 0b1111]
    return fleet_of(*(host(str(n), pod(masks[n % 3], (1 + n) * MINUTE)) for n in range(nodes)))


def test_the_hosts_weighed_for_one_pod_do_not_grow_with_the_fleet():
    def weighed(nodes):
        fleet = crowded(nodes)
        Placer().place(fleet, Workload(1), NOW, set(fleet.hosts))
        return sum(each.outlook is not None for each in fleet.hosts.values())

    assert 1 < weighed(100) == weighed(5000) < 40


def test_the_few_allowed_nodes_of_a_large_fleet_are_found():
    allowed = {"2500", *(f"absent-{number}" for number in range(100))}
    assert where(Placer(), crowded(5000), Workload(1), allowed) == "2500"


def test_the_order_of_the_allowed_names_changes_nothing():
    names = [str(number) for number in range(60)]
    for few in (names[:9], names):
        spots = {where(Placer(), crowded(60), Workload(2), order) for order in (few, few[::-1])}
        assert len(spots) == 1


@pytest.mark.report(60)
@pytest.mark.parametrize("trays", [3, 40])
def test_a_lone_pod_spares_an_idle_rack_while_a_node_of_another_board_can_take_it(trays):
    tray = board_topology("gb200").to_layout().board
    rack = [host(f"tray-{n}", domain="rack", board=tray) for n in range(trays)]
    fleet = fleet_of(*rack, host("hgx"))
    assert where(Placer(), fleet, Workload(1)) == "hgx"
    grades = Placer().grade(fleet, Workload(1), NOW, set(fleet.hosts))
    assert TOP_GRADE == grades["hgx"] > grades["tray-0"]
    assert where(Placer(), fleet, Workload(3)).startswith("tray")

    wide = board_topology("hgx-a100-16gpu").to_layout().board
    half_full = host("half-full", pod(0xFF), board=wide)
    assert where(Placer(), fleet_of(*rack, half_full), Workload(1)) == "half-full"
    assert where(Placer(), fleet_of(rack[0], host("hgx")), Workload(1)) == "tray-0"
