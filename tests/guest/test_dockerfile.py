"""The Dockerfile, built by buildah inside the guest."""

import pytest

from extender.lab import h100
from tests.deploy.release import Release
from tests.guest import dockerfile_build
from tests.guest.chart_cluster import ChartPods, chart_cluster
from tests.guest.chart_images import REGISTRY
from tests.guest.machine import NODE, logs_on_error

pytestmark = pytest.mark.kubelet


@pytest.mark.timeout(dockerfile_build.BUILD_PATIENCE + 1200)
def test_the_built_image_runs_the_charts_doctor(chart_images):
    values = {
        "image": {"repository": f"{REGISTRY}/built", "tag": "1", "pullPolicy": "Never"},
        "scheduler": {"replicas": 0},
        "plugins": {"file": {"topology": h100()}},
        "doctor": {"nodes": [NODE], "plugin": "file"},
    }
    with chart_cluster(chart_images) as (lab, guest), Release(lab) as release, logs_on_error(lab):
        dockerfile_build.build(guest, chart_images.base, f"{REGISTRY}/built:1")

        release.install(values)

        assert "The plugin can serve this node." in ChartPods(lab, guest).doctors_report()
