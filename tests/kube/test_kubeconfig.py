"""Files, contexts, users and certificates, each beside the real kubectl."""

import base64
import json
import os
import shutil
import time

import pytest
import yaml

from extender.kube.credentials import Credentials
from tests.kube.side_by_side import call_at, embedded

pytestmark = pytest.mark.report(62)


@pytest.fixture
def two_files(desk, endpoints):
    desk.write("a", desk.config("a"))
    desk.write("b", desk.config("b", cluster={"server": endpoints.second.url}, user={"token": "u"}))


@pytest.mark.parametrize(
    ("listed", "flags", "call"),
    [
        ("a:b", {}, call_at("first")),
        ("b:a", {}, call_at("second", "u")),
        ("absent::empty:b:a:b", {}, call_at("second", "u")),
        ("a:b", {"context": "b"}, call_at("second", "u")),
        ("a", {"kubeconfig": "b"}, call_at("second", "u")),
        ("", {}, call_at("first", "home")),
    ],
)
def test_the_first_file_with_a_current_context_decides(desk, two_files, listed, flags, call):
    desk.write("empty", "")
    desk.use(user={"token": "home"})
    desk.setenv("KUBECONFIG", listed)
    desk.both_send(call, **flags)


def test_the_first_definition_of_a_name_wins_whole(desk, endpoints):
    first = desk.config() | {"current-context": "", "contexts": None}
    later = desk.config(cluster={"server": endpoints.second.url}, user={"token": "u", "as": "root"})
    desk.setenv("KUBECONFIG", f"{desk.write('first', first)}:{desk.write('later', later)}")
    desk.both_send(call_at("first"))


def test_a_relative_path_starts_at_the_file_that_holds_it(desk, endpoints):
    user = {"client-certificate": "me.crt", "client-key": "../users/me.key", "tokenFile": "token"}
    config = desk.config(cluster={"certificate-authority": "tls/ca.crt"}, user=user)
    desk.write("users/config", {"users": config.pop("users")})
    desk.write("users/me.crt", endpoints.alice.file.read_bytes())
    desk.write("users/me.key", endpoints.alice.key_file.read_bytes())
    desk.write("users/token", "from-file\r\n")
    desk.write("clusters/tls/ca.crt", endpoints.authority.file.read_bytes())
    (desk.folder / "clusters/link").symlink_to(desk.write("elsewhere/config", config))
    desk.setenv("KUBECONFIG", "clusters/link:users/config")
    desk.both_send(call_at(token="from-file", certificate="alice"))


SAVED = {
    "json with tabs": lambda config: json.dumps(config, indent="\t"),
    "windows": lambda config: yaml.safe_dump(config).replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda config: yaml.safe_dump(config).replace("\n", "\r\n").encode("utf-16"),
    "two documents": lambda config: yaml.safe_dump_all([config, {"current-context": "other"}]),
    "a repeated key": lambda config: "current-context: other\n" + yaml.safe_dump(config),
    "a date for a name": lambda config: yaml.safe_dump(config).replace(": a\n", ": 2026-01-31\n"),
    "no kind": lambda config: config | {"apiVersion": None, "kind": None, "unknown": 1},
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_is_read_however_it_was_saved(desk, form):
    desk.write("config", SAVED[form](desk.config()))
    desk.both_send(call_at(), kubeconfig="config")


@pytest.mark.parametrize(
    ("change", "naming"),
    [
        ({"current-context": "gone"}, "no context named 'gone'"),
        ({"clusters": [{"name": "a"}, {"name": "a"}]}, "two clusters are named 'a'"),
        ({"users": []}, "no user named 'a'"),
        ({"users": "a"}, r"config is invalid \(users"),
        ({"kind": "Pod"}, r"config is invalid \(kind"),
    ],
)
def test_a_broken_file_is_refused(desk, change, naming):
    desk.write("config", desk.config() | change)
    desk.both_fail(naming, kubeconfig="config")


def test_a_broken_file_is_not_passed_over_for_a_sound_one(desk, two_files):
    desk.write("broken", "users:\n- name: a\n  user: {token: hunter2\n")
    desk.setenv("KUBECONFIG", "a:broken")
    assert "hunter2" not in desk.both_fail("broken is not YAML .*line 3")


def test_a_missing_file_or_context_is_refused(desk, two_files):
    desk.use()
    desk.both_fail("absent: there is no such file", kubeconfig="absent")
    desk.both_fail("no context named 'b'", context="b")


def test_without_a_cluster_nothing_is_guessed(desk):
    """kubectl would try localhost:8080, so it is not run here."""
    desk.refuses(r"\.kube/config: there is no such file")
    desk.write("home/.kube/config", desk.config() | {"current-context": ""})
    desk.refuses("current-context is not set")
    desk.use(context={"cluster": "gone"})
    desk.refuses("no cluster named 'gone'")


@pytest.mark.parametrize("namespace", ["ml", None])
def test_the_namespace_is_the_chosen_contexts(desk, two_files, namespace):
    desk.write("b", desk.config("b", context={"namespace": namespace}))
    desk.setenv("KUBECONFIG", "a:b")
    flags = ["--dry-run=server", "--validate=false", "-v=6"]
    said = desk.kubectl("create", "configmap", "x", *flags, context="b").stderr
    assert f"/namespaces/{Credentials(context='b').namespace()}/configmaps" in said


def test_impersonation_is_sent_in_full(desk):
    extra = {"example.com/scope": ["read", "list"]}
    who = {"as": "viewer", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}
    desk.use(user={"token": "t", **who})
    headers = {
        "impersonate-user": "viewer",
        "impersonate-uid": "7",
        "impersonate-group": "a, b",
        "impersonate-extra-example.com%2fscope": "read, list",
    }
    desk.both_send(call_at(**headers))


def test_plain_http_carries_impersonation_but_no_secret(desk, endpoints):
    desk.use(cluster={"server": endpoints.plain.url}, user={"token": "t", "as": "viewer"})
    desk.both_send(call_at("plain", None, **{"impersonate-user": "viewer"}))


def test_a_path_in_the_servers_url_is_kept(desk, endpoints):
    desk.use(cluster={"server": f"{endpoints.first.url}/k8s/clusters/c-1/"})
    desk.kubectl("version")  # `get --raw` would drop the path.
    assert endpoints.calls[-1]["path"].startswith("/k8s/clusters/c-1/version")
    assert desk.by_fabricfit() == [call_at(path="/k8s/clusters/c-1/api")]


def oidc(seconds_left):
    claims = json.dumps({"exp": int(time.time()) + seconds_left}).encode()
    token = f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.e30"
    config = {"id-token": token, "client-id": "c", "idp-issuer-url": "https://127.0.0.1"}
    return token, {"auth-provider": {"name": "oidc", "config": config}}


def test_each_kind_of_user_is_presented(desk, endpoints):
    alice, (id_token, provider) = endpoints.alice, oidc(3600)
    pair = {
        "client-certificate-data": embedded(alice.file),
        "client-key-data": embedded(alice.key_file),
    }
    for user, call in [
        (pair, call_at(token=None, certificate="alice")),
        (pair | {"token": "t"}, call_at(certificate="alice")),
        ({"token": "t", "tokenFile": str(desk.write("token", "newer"))}, call_at(token="newer")),
        ({"token": "t", "tokenFile": "absent"}, call_at()),
        ({"username": "a", "password": "b"}, call_at(authorization="Basic YTpi")),
        (provider, call_at(token=id_token)),
    ]:
        desk.use(user=user)
        desk.both_send(call)


@pytest.mark.parametrize(
    ("user", "naming"),
    [
        ({}, "no user with a token"),
        ({"tokenFile": "absent"}, r"cannot read the tokenFile .*\.kube/absent"),
        ({"token": "hunter2\n"}, "Authorization header would hold a line break"),
        ({"token": "hunter2", "username": "a"}, "both a token and a username"),
        ({"username": "a", "password": 2222}, "password: Input should be a valid string"),
        ({"token": "t", "as-groups": ["x"]}, "need a user in `as`"),
        ({"client-certificate-data": "eA=="}, "no client-key"),
        ({"client-certificate-data": "eA==", "client-key-data": "eA=="}, "not a matching"),
        ({"client-certificate-data": "eA==", "client-certificate": "x"}, "both client-certificate"),
        ({"auth-provider": {"name": "gcp"}}, "auth-provider 'gcp'"),
        (oidc(-60)[1], "id-token .* has expired"),
    ],
)
def test_an_unusable_user_is_refused_and_its_secret_is_not_shown(desk, user, naming):
    desk.use(user=user)
    message = desk.both_fail(naming).replace(str(desk.folder), "")
    assert "hunter2" not in message and "2222" not in message


def test_a_chain_without_key_identifiers_is_trusted(desk, endpoints):
    """It is Python 3.13 that would refuse it."""
    data = embedded(endpoints.authority.file)
    desk.use(cluster={"certificate-authority": None, "certificate-authority-data": data})
    desk.both_send(call_at())


def test_each_way_to_trust_a_server_works(desk, endpoints):
    for cluster in [
        {"certificate-authority": str(endpoints.serving.file)},
        {"certificate-authority": None, "insecure-skip-tls-verify": True},
        {"tls-server-name": "api.cluster.test"},
    ]:
        desk.use(cluster=cluster)
        desk.both_send(call_at())
    desk.use(cluster={"certificate-authority": None})
    desk.both_fail("certificate verify failed")
    desk.setenv("SSL_CERT_FILE", str(endpoints.authority.file))
    desk.both_send(call_at())


def test_a_server_that_cannot_be_verified_gets_no_request(desk, endpoints):
    only_common_name = {"server": endpoints.nameless.url, "tls-server-name": "api.cluster.test"}
    for cluster, naming in [
        ({"certificate-authority": str(endpoints.stranger.file)}, "certificate verify failed"),
        ({"tls-server-name": "other.test"}, "Hostname mismatch"),
        (only_common_name, "Hostname mismatch"),
        ({"certificate-authority": "absent"}, "cannot read the certificate-authority"),
        ({"certificate-authority": shutil.which("sh")}, "not a certificate in PEM"),
        ({"certificate-authority-data": "eA=="}, "both certificate-authority and"),
        ({"insecure-skip-tls-verify": True}, "both insecure-skip-tls-verify and"),
    ]:
        desk.use(cluster=cluster)
        desk.both_fail(naming)


def test_a_server_without_a_scheme_is_refused_where_kubectl_would_guess(desk, endpoints):
    desk.use(cluster={"server": f"127.0.0.1:{endpoints.plain.port}"})
    assert desk.by_kubectl() == [call_at("plain", None)]
    desk.refuses("server is not a plain URL")


def test_a_file_can_be_a_pipe(desk):
    """As in `--kubeconfig <(vault read ...)`, which can be read only once."""
    reading, writing = os.pipe()
    with os.fdopen(writing, "w") as pipe:
        yaml.safe_dump(desk.config(context={"namespace": "ml"}), pipe)
    with os.fdopen(reading):
        credentials = Credentials(desk.folder / f"/dev/fd/{reading}")
    assert credentials.namespace() == "ml"
    assert desk.by_fabricfit(credentials) == [call_at()]
