import pytest

from extender.core.membership import Gang
from extender.records.gangs import BAD_SIZE, read_gang

LWS = "leaderworkerset.sigs.k8s.io"
KUEUE = {"kueue.x-k8s.io/pod-group-name": "job", "kueue.x-k8s.io/pod-group-total-count": "4"}
OURS = {"fabricfit.io/gang": "train", "fabricfit.io/gang-size": "3"}


def gang_of(labels, annotations):
    metadata = {"namespace": "ml", "labels": labels, "annotations": annotations}
    return read_gang({"metadata": metadata})


def lws(worker, group="2"):
    return {f"{LWS}/name": "llm", f"{LWS}/group-index": group, f"{LWS}/worker-index": worker}


@pytest.mark.parametrize(
    ("labels", "annotations", "gang"),
    [
        ({}, OURS, Gang("ml/train", 3, "fabricfit")),
        (OURS, {}, Gang("ml/train", 3, "fabricfit")),
        ({}, {key: f" {value}\n" for key, value in OURS.items()}, Gang("ml/train", 3, "fabricfit")),
        ({}, KUEUE, Gang("ml/kueue/job", 4, "kueue")),
        (KUEUE, OURS, Gang("ml/train", 3, "fabricfit")),
        (
            KUEUE,
            {"kueue.x-k8s.io/pod-group-fast-admission": "true"},
            Gang("ml/kueue/job", 4, "kueue", leader=True),
        ),
        (
            lws("0") | KUEUE,
            {f"{LWS}/size": "2"},
            Gang("ml/leaderworkerset/llm-2", 2, "leaderworkerset", True),
        ),
        (lws("1"), {f"{LWS}/size": "2"}, Gang("ml/leaderworkerset/llm-2", 2, "leaderworkerset")),
        (
            {"scheduling.x-k8s.io/pod-group": "mpi"},
            {},
            Gang("ml/coscheduling/mpi", None, "coscheduling"),
        ),
        (
            {"scheduling.x-k8s.io/pod-group": "mpi"},
            {"fabricfit.io/gang-size": "8"},
            Gang("ml/coscheduling/mpi", 8, "coscheduling"),
        ),
        (lws("0"), {f"{LWS}/size": "1"}, None),
        ({"app": "web"}, {"fabricfit.io/gang": " "}, None),
        ({}, {}, None),
    ],
)
def test_each_convention_names_a_gang(labels, annotations, gang):
    found = gang_of(labels, annotations)
    assert (found and found[:4]) == (gang and gang[:4])


@pytest.mark.parametrize("size", ["0", "-2", "two", "2.5", "²", "9" * 5000])
def test_a_bad_size_is_neither_guessed_nor_taken_for_no_gang(size):
    assert gang_of({}, OURS | {"fabricfit.io/gang-size": size}).size == BAD_SIZE


@pytest.mark.parametrize(("value", "asks"), [("true", True), ("True ", True), ("false", False)])
def test_a_gang_of_any_convention_may_ask_for_a_partition(value, asks):
    gang = gang_of(KUEUE, {"fabricfit.io/own-partition": value})
    assert gang.own_partition == asks
