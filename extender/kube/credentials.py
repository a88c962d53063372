"""Finds the API server and keeps our credentials for it fresh. Every call here may block."""

import os
import ssl
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kubernetes import config
from kubernetes.client.configuration import Configuration

from extender.runtime.errors import UserError


class Credentials:
    """From the named kubeconfig, else $KUBECONFIG, else the pod's account, else ~/.kube/config."""

    def __init__(self, kubeconfig: Path | None = None, context: str | None = None) -> None:
        self._file = str(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG")
        self._context = context
        self._in_cluster = not (self._file or context) and "KUBERNETES_SERVICE_HOST" in os.environ
        self.reload()

    def reload(self) -> None:
        loaded = Configuration()
        try:
            with _scratch_folder() as scratch:
                if self._in_cluster:
                    config.load_incluster_config(loaded)
                else:
                    config.load_kube_config(
                        self._file,
                        self._context,
                        loaded,
                        persist_config=False,
                        temp_file_path=scratch,
                    )
                self.tls = _tls(loaded)
        except Exception as error:  # The loader lets its YAML, key and file errors through.
            source = "the pod's service account" if self._in_cluster else self._file
            raise UserError(
                f"cannot load credentials from {source or '~/.kube/config'}: "
                f"{' '.join(str(error).split())}; name a working file with --kubeconfig"
            ) from error
        self._loaded = loaded
        self.server: str = loaded.host.rstrip("/")
        self.server_name: str | None = loaded.tls_server_name
        self.proxy: str | None = loaded.proxy

    def headers(self) -> dict[str, str]:
        """Renews a token that has rotated or expired."""
        token = self._loaded.auth_settings().get("BearerToken", {}).get("value")
        return {"Authorization": token} if token else {}

    def namespace(self) -> str:
        """The context's namespace, which kubectl uses when -n is not given."""
        if self._in_cluster:
            return "default"
        contexts, current = config.list_kube_config_contexts(self._file)
        chosen = next((each for each in contexts if each["name"] == self._context), current)
        return str(chosen["context"].get("namespace", "default"))


def _scratch_folder() -> AbstractContextManager[str | None]:
    """For a kubeconfig's embedded keys, which the loader would keep on disk until a clean exit."""
    try:
        return TemporaryDirectory()
    except OSError:
        return nullcontext()  # Other credentials work on a read-only file system.


def _tls(loaded: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=loaded.ssl_ca_cert)
    if loaded.cert_file:
        context.load_cert_chain(loaded.cert_file, loaded.key_file)
    if not loaded.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
