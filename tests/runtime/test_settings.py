import json

import pytest

from extender.plugin.settings import PluginSettings
from extender.runtime.errors import UserError
from extender.runtime.settings import load_settings
from extender.serve.settings import ServeSettings

YAML = "listen: 127.0.0.1:9\nreservation_timeout: 2m\nresources: [a/b]\nlease:\n  enabled: true\n"
JSON = json.dumps(
    {"listen": "127.0.0.1:9", "reservation_timeout": 120, "resources": ["a/b"]}
    | {"lease": {"enabled": True}},
    indent="\t",
)


def load(tmp_path, content, **flags):
    file = tmp_path / "settings"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings(ServeSettings, file, **flags)


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("FABRICFIT_LISTEN", "127.0.0.1:2")
    monkeypatch.setenv("FABRICFIT_RESOURCES", "x/y, x/z")
    monkeypatch.setenv("FABRICFIT_LEASE__NAME", "other")
    monkeypatch.setenv("FABRICFIT_SERVICE_PORT", "set by Kubernetes for a Service of our name")
    found = load(tmp_path, YAML, listen="127.0.0.1:1", kubeconfig=None)
    assert (found.listen.port, found.resources) == (1, ("x/y", "x/z"))
    assert (found.lease.name, found.lease.enabled, found.reservation_timeout) == (
        "other",
        True,
        120,
    )


@pytest.mark.parametrize("text", [YAML, JSON], ids=["yaml", "json"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_file_saved_on_windows_loads_as_the_clean_one(tmp_path, text, encoding, line_end):
    assert load(tmp_path, text.replace("\n", line_end).encode(encoding)) == load(tmp_path, YAML)


def test_an_empty_file_or_section_gives_the_defaults(tmp_path):
    assert load(tmp_path, "# nothing\n") == load(tmp_path, "log:\n") == ServeSettings()


@pytest.mark.parametrize(
    ("content", "parts"),
    [
        ("log: {level: loud}", ["log.level", "'loud'", "'debug', 'info'"]),
        ("lisen: x", ["'lisen'", "did you mean listen?"]),
        ("lease: {zzz: 1}", ["lease", "'zzz'", "the choices are enabled, namespace"]),
        ("listen: 8888", ["listen", "'8888'", "HOST:PORT"]),
        ("listen: 0.0.0.0:8888", ["0.0.0.0:8888", "tls.client_ca_file"]),
        ("api_timeout: soon", ["api_timeout", "'soon'", "90s"]),
        ("node_selector: 'a: b'", ["node_selector", "'a: b'", "key=value"]),
        ("kubeconfig: /no/such/file", ["kubeconfig", "/no/such/file"]),
        ("a: [", ["neither JSON nor YAML", "line 1"]),
        ("- a list", ["one mapping"]),
    ],
)
def test_a_wrong_setting_is_named_with_its_value_and_the_choices(tmp_path, content, parts):
    with pytest.raises(UserError) as caught:
        load(tmp_path, content)
    assert [part for part in parts if part not in str(caught.value)] == []


@pytest.mark.parametrize("text", ["13,31", "13, 31", "[13, 31]"])
def test_a_variable_lists_numbers_as_it_lists_names(text, monkeypatch):
    monkeypatch.setenv("FABRICFIT_NVML__IGNORED_XIDS", text)
    assert load_settings(PluginSettings, None, backend="nvml").nvml.ignored_xids == (13, 31)
