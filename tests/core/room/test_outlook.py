from extender.core.room.outlook import coming_set, first_to_drain, last_chance, may_hold
from tests.core.room.worlds import mask, running, view

LOW, HIGH = mask(0, 1, 2, 3), mask(4, 5, 6, 7)


def test_a_set_is_coming_only_if_every_pod_in_it_is_leaving():
    node = view(running("a", 0, leaving=True), running("b", 1), running("c", 4, leaving=True))
    assert coming_set(node, 4).mask == HIGH
    assert coming_set(node, 8) is None


def test_a_seat_does_no_harm_while_another_set_has_no_newcomer():
    node = view(running("a", 2, 3), running("b", 4, 5), running("c", 6, 7))
    assert last_chance(node, 4, waiting_since=10, seat=mask(0)) is None


def test_the_last_set_with_no_newcomer_is_worth_keeping():
    node = view(running("new", 0, 1, since=20), running("a", 2, 3), running("b", 4, 5))
    assert last_chance(node, 4, waiting_since=10, seat=mask(6, 7)).mask == HIGH


def test_a_set_that_is_mostly_in_use_is_not_about_to_be_had():
    node = view(running("a", 0, 1, 2, 3), running("b", 4, 5))
    assert last_chance(node, 8, waiting_since=10, seat=mask(6)) is None


def test_young_pods_are_expected_to_end_before_old_ones():
    node = view(running("old", 0), running("a", 4, since=9000), running("b", 5, since=9000))
    assert first_to_drain(node, 4, now=10_000).mask == HIGH


def test_a_declared_duration_counts_until_it_is_overrun():
    node = view(running("old", 0, duration=10_060), running("young", 4, since=9000))
    assert first_to_drain(node, 4, now=10_000).mask == LOW
    assert first_to_drain(node, 4, now=10_100).mask == HIGH


def test_the_share_caps_holds_but_leaves_a_small_fleet_one():
    assert may_hold(held=0, size=8, fleet=16, share=0.1)
    assert may_hold(held=8, size=8, fleet=160, share=0.1)
    assert not may_hold(held=16, size=2, fleet=160, share=0.1)
    assert not may_hold(held=0, size=2, fleet=160, share=0)
