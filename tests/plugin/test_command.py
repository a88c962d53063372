import pytest

from extender.cli import plugin as command
from extender.runtime.errors import UserError


@pytest.fixture(autouse=True)
def _leave_the_process_alone(monkeypatch):
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr("extender.runtime.logs.configure_logs", lambda settings: None)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({}, "--backend: fabric-manager, nvml, ascend, file"),
        ({"backend": "amd"}, "'ascend' or 'file', not 'amd'"),
        ({"backend": "file"}, "name it with --topology"),
        ({"backend": "file", "topology": "/no/such.yaml"}, "cannot read /no/such.yaml"),
        ({"backend": "nvml", "topology": "node.yaml"}, "--topology is for the file backend"),
        ({"backend": "file", "resource": "gpu"}, "resource: .*not 'gpu'"),
        ({"backend": "file", "listen": "8080"}, "write HOST:PORT"),
    ],
)
def test_a_wrong_flag_stops_the_plugin_with_the_remedy(flags, complaint, kubelet_dir):
    with pytest.raises(UserError, match=complaint):
        command.plugin(kubelet_dir=kubelet_dir, **flags)


def test_a_deadline_that_the_kubelet_would_cut_short_is_refused(tmp_path, kubelet_dir):
    (tmp_path / "plugin.yaml").write_text("backend: file\nactivation: {start_deadline: 1m}")
    with pytest.raises(UserError, match=r"activation\.start_deadline: .*less than 30"):
        command.plugin(config=tmp_path / "plugin.yaml", kubelet_dir=kubelet_dir)
