import pytest

from extender.core.demand import read_demand
from extender.core.units import format_duration, parse_duration

GPU, NPU = "nvidia.com/gpu", "huawei.com/Ascend910"


def wants(amount, resource=GPU, **fields):
    return {"name": "c", "resources": {"limits": {resource: amount}}, **fields}


def sidecar(amount):
    return wants(amount, restartPolicy="Always")


def demand(containers, init=()):
    return read_demand({"containers": containers, "initContainers": init}, [GPU, NPU])


@pytest.mark.report(14)
@pytest.mark.parametrize(
    ("spelling", "size"),
    [
        *(
            (two, 2)
            for two in (2, 2.0, "2", "2000m", "2e0", "+2", "2.", "0.2E1", "20e-1", "0.002k")
        ),
        ("1k", 1000),
        ("1Ki", 1024),
        ("0.000000000000001E", 1000),
    ],
)
def test_every_spelling_of_a_quantity_is_read_at_its_true_scale(spelling, size):
    found = demand([wants(spelling)])
    assert (found.size, found.problem) == (size, None)


@pytest.mark.report(14)
@pytest.mark.parametrize(
    "spelling", ["500m", "x", "", "-1", "2 GPUs", "1e999", None, True, [], "٢"]
)
def test_an_unreadable_quantity_is_refused_and_never_taken_for_zero(spelling):
    problem = demand([wants(spelling), wants(1)]).problem
    assert GPU in problem
    assert "ask for a number" in problem


def test_a_pod_that_asks_for_none_is_not_ours():
    assert demand([wants(0), {"name": "plain"}, wants(4, "example.com/other")]) is None


def test_a_request_with_no_limit_counts():
    assert demand([{"name": "c", "resources": {"requests": {GPU: "2"}}}]).size == 2


@pytest.mark.report(9, 12, 13)
@pytest.mark.parametrize(
    ("init", "containers", "size"),
    [
        pytest.param([wants(2)] * 3, [wants(2)], 2, id="init containers take turns"),
        pytest.param([wants(1)], [wants(4)], 4, id="a smaller init container"),
        pytest.param([], [wants(0), wants(2), wants(0), wants(2)], 4, id="containers add up"),
        pytest.param([sidecar(1)], [wants(1)], 2, id="a sidecar keeps running"),
        pytest.param([sidecar(2), wants(2)], [wants(2)], 4, id="init beside a sidecar"),
        pytest.param([wants(2), sidecar(1)], [wants(1)], 2, id="init before a sidecar"),
    ],
)
def test_a_pod_needs_one_set_of_its_effective_size(init, containers, size):
    found = demand(containers, init)
    assert (found.size, found.problem) == (size, None)


@pytest.mark.report(13)
@pytest.mark.parametrize(
    ("init", "containers", "peak"),
    [([wants(4)], [wants(2)], 4), ([wants(1)], [{}], 1), ([sidecar(1), wants(3)], [wants(1)], 4)],
)
def test_an_init_phase_larger_than_the_rest_is_refused_with_the_remedy(init, containers, peak):
    assert f"ask for {peak} in both" in demand(containers, init).problem


def test_two_kinds_of_device_in_one_pod_are_refused():
    assert "one kind of device" in demand([wants(1), wants(1, NPU)]).problem


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("2h", 7200), ("1h30m", 5400), (" 1.5 Hours ", 5400), ("2d 1s", 172_801), (90, 90)],
)
def test_durations_are_read_as_people_write_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "2x", "-1h", "1h30", "1,5h", "inf", "9" * 400])
def test_an_unreadable_duration_shows_how_to_write_one(text):
    with pytest.raises(ValueError, match="write it like 90s"):
        parse_duration(text)


def test_durations_are_printed_in_their_two_leading_units():
    assert [format_duration(s) for s in (0, 59.6, 3725, 86_401)] == ["0s", "1m", "1h2m", "1d"]
