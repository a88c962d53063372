"""The fixtures' own promise: a test meets its own admission policies, and no earlier test's."""

from deploy.chart import render
from extender.lab import hold_true
from tests.deploy import policies
from tests.deploy.release import Release


def assignments_are_guarded(api):
    """Admission comes before the search for the pod, so this gets a 403 or else a 404."""
    binding = {
        "metadata": {"name": "nobody", "annotations": {"fabricfit.io/assignment": "{}"}},
        "target": {"name": "nowhere"},
    }
    path = "/api/v1/namespaces/default/pods/nobody/binding"
    return api.http.post(path, json=binding).status_code == 403


def test_policies_act_at_once_when_settled_and_never_again_after_their_release(lab):
    stored = [each for each in render() if "AdmissionPolicy" in each["kind"]]

    for wait_for_them in (True, False):
        with Release(lab):
            for each in stored:
                lab.api.apply(each)
            if wait_for_them:
                policies.settle(lab.api)
                assert assignments_are_guarded(lab.api)

        hold_true(lambda: not assignments_are_guarded(lab.api), "no policy to act", 1.2)
