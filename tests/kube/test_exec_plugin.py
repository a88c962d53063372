"""Exec credential plugins, each beside the real kubectl."""

import json
import os
import shlex

import pytest

from extender.kube.credentials import Credentials
from extender.kube.errors import ApiError
from tests.kube.side_by_side import V1, V1BETA1, call_at, embedded, exec_credential

pytestmark = pytest.mark.report(62)

PAST, FUTURE = "2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z"


def prints(text):
    return f"printf %s {shlex.quote(text)}"


def gives(version=V1, **status):
    return prints(exec_credential(version, **status))


def key_pair(certificate):
    return {
        "clientCertificateData": certificate.file.read_text(),
        "clientKeyData": certificate.key_file.read_text(),
    }


def test_a_plugin_gives_a_token_a_certificate_or_both(desk, endpoints):
    alice = key_pair(endpoints.alice)
    for status, call in [
        ({"token": "t", "expirationTimestamp": FUTURE}, call_at()),
        (alice, call_at(token=None, certificate="alice")),
        (alice | {"token": "t"}, call_at(certificate="alice")),
    ]:
        desk.use(user=desk.plugin(gives(**status)))
        desk.both_send(call)


def test_the_older_version_needs_no_interactive_mode(desk):
    desk.use(user=desk.plugin(gives(V1BETA1, token="t"), apiVersion=V1BETA1, interactiveMode=None))
    desk.both_send(call_at())


@pytest.mark.parametrize("command", ["./bin/plugin", "plugin"])
def test_a_command_is_found_beside_the_file_or_on_our_own_path(desk, command):
    if command == "plugin":
        desk.setenv("PATH", f"{desk.folder}/home/.kube/bin:{os.environ['PATH']}")
    other_path = [{"name": "PATH", "value": "/absent"}]
    script = gives(token="t")
    desk.use(user=desk.plugin(script, "home/.kube/bin/plugin", command=command, env=other_path))
    desk.both_send(call_at())


@pytest.mark.parametrize("informed", [True, False])
def test_a_plugin_is_given_what_kubectl_gives_it(desk, endpoints, informed):
    script = 'printf "%s\\n" $KUBERNETES_EXEC_INFO "$PWD" "$OURS" "$SET" "$@" > told'
    desk.setenv("OURS", "inherited")
    desk.setenv("SET", "overridden")
    user = desk.plugin(
        f"{script}; {gives(token='t')}",
        args=["two words", "$HOME"],
        env=[{"name": "SET", "value": "by the file"}],
        provideClusterInfo=informed,
    )
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"age": 1, "ok": True}}
    desk.use(user=user, cluster={"tls-server-name": "api.cluster.test", "extensions": [extension]})

    def told(run):
        assert run() == [call_at()]
        request, *rest = (desk.folder / "told").read_text().splitlines()
        (desk.folder / "told").unlink()
        return json.loads(request), rest

    request, rest = told(desk.by_kubectl)
    assert told(desk.by_fabricfit) == (request, rest)
    assert (embedded(endpoints.authority.file) in str(request)) == informed


def test_a_token_or_certificate_in_the_file_keeps_the_plugin_from_running(desk, endpoints):
    alice = endpoints.alice
    pair = {"client-certificate": str(alice.file), "client-key": str(alice.key_file)}
    for own, call in [
        ({"token": "t"}, call_at()),
        (pair, call_at(token=None, certificate="alice")),
    ]:
        desk.use(user=desk.plugin("exit 1") | own)
        desk.both_send(call)


@pytest.mark.parametrize(
    ("script", "fields", "naming"),
    [
        (f"{gives(token='t')}; exit 3", {}, "exited with status 3"),
        ("", {"command": "absent-login", "installHint": "Install it.\n"}, "program. Install it;"),
        (prints("hunter2"), {}, "printed no ExecCredential"),
        ("", {}, "printed no ExecCredential"),
        (gives(), {}, "must give a token"),
        (gives(token="t", clientKeyData="hunter2"), {}, "certificate together with its key"),
        (gives(V1BETA1, token="t"), {}, "answered with .*v1beta1"),
        (gives(token="t"), {"apiVersion": f"{V1}alpha1"}, "apiVersion must be"),
        (gives(token="t"), {"interactiveMode": None}, "interactiveMode must be"),
        (gives(token="t"), {"interactiveMode": "Always"}, "not a terminal"),
    ],
)
def test_a_plugin_that_fails_is_named_and_nothing_is_sent(desk, script, fields, naming):
    desk.use(user=desk.plugin(script, **fields))
    assert "hunter2" not in desk.both_fail(f"the exec plugin '.*' failed: .*{naming}")


def test_a_plugins_own_words_reach_the_person(desk, capfd):
    desk.use(user=desk.plugin("echo Your session has expired. >&2; exit 1"))
    desk.refuses("status 1")
    assert capfd.readouterr() == ("", "Your session has expired.\n")


def test_a_plugin_runs_again_only_once_what_it_gave_has_expired(desk, endpoints):
    desk.use(user=desk.plugin(gives(**key_pair(endpoints.alice), expirationTimestamp=PAST)))
    credentials = Credentials()
    desk.plugin(gives(**key_pair(endpoints.bob), expirationTimestamp=FUTURE))
    assert desk.by_fabricfit(credentials) == [call_at(token=None, certificate="bob")]
    desk.plugin("exit 1")
    assert desk.by_fabricfit(credentials) == [call_at(token=None, certificate="bob")]


def test_a_plugin_that_fails_later_stops_calls_until_it_works_again(desk):
    desk.use(user=desk.plugin(gives(token="old", expirationTimestamp=PAST)))
    credentials = Credentials()
    desk.plugin("exit 1")
    desk.refuses("exec plugin .* status 1", credentials=credentials)
    desk.plugin(gives(token="t"))
    assert desk.by_fabricfit(credentials) == [call_at()]


def test_a_revoked_token_is_replaced_or_else_the_plugin_is_named(desk):
    desk.use(user=desk.plugin(gives(token="revoked")))
    credentials = Credentials()
    desk.plugin("exit 1")
    with pytest.raises(ApiError, match=r"Unauthorized, and .* exec plugin .* \(HTTP 401\)"):
        desk.by_fabricfit(credentials)
    desk.plugin(gives(token="t"))
    assert desk.by_fabricfit(credentials) == [call_at(token="revoked"), call_at()]
