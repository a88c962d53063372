import pytest

from extender.lab import ControlPlane, Lab, LabError
from extender.lab.controlplane import GATES_VARIABLE, RUNTIME_CONFIG_VARIABLE


def is_on(api, url, gate):
    lines = api.http.get(f"{url}/metrics").text.splitlines()
    (line,) = (each for each in lines if f'feature_enabled{{name="{gate}"' in each)
    return line.endswith(" 1")


def test_gates_and_api_groups_come_from_the_environment_and_the_arguments(monkeypatch):
    monkeypatch.setenv(GATES_VARIABLE, "MemoryQoS=true, WatchList=True,")
    monkeypatch.setenv(RUNTIME_CONFIG_VARIABLE, "autoscaling/v2=false,batch/v1=false")
    plane = ControlPlane(
        feature_gates={"WatchList": False, "QOSReserved": True},
        runtime_config={"batch/v1": True},
    )
    with plane, Lab(plane) as lab:
        for url in (plane.url, lab.start_stock_scheduler().url):
            assert is_on(lab.api, url, "MemoryQoS")
            assert is_on(lab.api, url, "QOSReserved")
            assert not is_on(lab.api, url, "WatchList")
        assert lab.api.find("/apis/batch/v1")
        assert not lab.api.find("/apis/autoscaling/v2")


@pytest.mark.parametrize("typed", ["MemoryQoS", "MemoryQoS=on", "=true"])
def test_a_gate_without_true_or_false_is_refused(monkeypatch, typed):
    monkeypatch.setenv(GATES_VARIABLE, typed)
    with pytest.raises(LabError, match=f"{GATES_VARIABLE} has .* NAME=true"):
        ControlPlane()
