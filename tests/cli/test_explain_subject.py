import pytest

from extender.cli.explain_subject import readings
from extender.runtime.errors import UserError


@pytest.mark.parametrize(
    ("typed", "flag", "meant"),
    [
        ("p", None, "pod home/p"),
        ("p", "ml", "pod ml/p"),
        ("ml/p", None, "pod ml/p"),
        (" pod/p\n", "ml", "pod ml/p"),
        ("job.batch/train", None, "job home/train"),
        ("Deploy/web", "ml", "deployment ml/web"),
        ("sts/db", "ml", "statefulset ml/db"),
        ("gang/moe", "ml", "gang ml/moe"),
        ("gang/ml/moe", None, "gang ml/moe"),
        ("ml/jobset/moe", None, "gang ml/jobset/moe"),
    ],
)
def test_things_may_be_named_as_kubectl_and_status_print_them(typed, flag, meant):
    assert meant in map(str, readings(typed, flag, "home"))


def test_a_pod_in_a_namespace_that_is_named_like_a_kind_comes_first():
    assert str(readings("jobs/p", None, "home")[0]) == "pod jobs/p"
    assert list(map(str, readings("jobs/p", "ml", "home"))) == ["job ml/p"]


@pytest.mark.parametrize("typed", ["", "ml/", "a/b/c", "..", "other/p", "job/a/b"])
def test_a_name_that_cannot_be_meant_is_refused(typed):
    with pytest.raises(UserError, match=r"NAMESPACE/NAME|leave out -n"):
        readings(typed, "ml", "home")
