"""A synchronous client of the API server, in raw JSON.

It shares no code with `extender.kube`, so that tests do not check the product with itself.
"""

import ssl
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import httpx

from extender.lab.errors import ApiError, LabError
from extender.lab.waiting import PATIENCE, wait_for

Json = dict[str, Any]

_PARALLEL_WRITES = 8


class Api:
    """Paths are the API's own, such as /api/v1/nodes. Keyword arguments go in the query."""

    def __init__(self, url: str, token: str, trust: ssl.SSLContext) -> None:
        self._connect = partial(
            httpx.Client,
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            verify=trust,
            timeout=PATIENCE,
            trust_env=False,
        )
        self._threads = threading.local()
        self._writers = ThreadPoolExecutor(_PARALLEL_WRITES)
        self._kinds: dict[tuple[str, str], Json] = {}

    @property
    def http(self) -> httpx.Client:
        """This thread's client. In a shared pool, one thread can close another's connection."""
        if not hasattr(self._threads, "client"):
            self._threads.client = self._connect()
        client: httpx.Client = self._threads.client
        return client

    def close(self) -> None:
        self._writers.shutdown(cancel_futures=True)
        self.http.close()

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        **query: Any,
    ) -> Json:
        headers = {"Content-Type": content_type}
        reply = self.http.request(method, path, json=body, headers=headers, params=query or None)
        if reply.is_error:
            is_status = reply.headers.get("Content-Type") == "application/json"
            message = reply.json()["message"] if is_status else reply.text
            raise ApiError(f"{method} {path}", reply.status_code, message)
        document: Json = reply.json()
        return document

    def get(self, path: str, **query: Any) -> Json:
        return self.request("GET", path, **query)

    def find(self, path: str) -> Json | None:
        """Like `get`, but None for what does not exist."""
        try:
            return self.get(path)
        except ApiError as error:
            if error.status == httpx.codes.NOT_FOUND:
                return None
            raise

    def items(self, path: str, **query: Any) -> list[Json]:
        return list(self.get(path, **query)["items"])

    def post(self, path: str, body: Json) -> Json:
        return self.request("POST", path, body)

    def patch(self, path: str, changes: Json) -> Json:
        """A JSON merge patch: None removes a key, and a list is replaced whole."""
        return self.request("PATCH", path, changes, "application/merge-patch+json")

    def delete(self, path: str, options: Json | None = None) -> None:
        """Succeeds if the object is already gone."""
        try:
            self.request("DELETE", path, options)
        except ApiError as error:
            if error.status != httpx.codes.NOT_FOUND:
                raise

    def create(self, manifest: Json) -> Json:
        """Creates an object of any kind, in the default namespace unless it names one."""
        return self.post(self.collection(manifest), manifest)

    def create_all(self, manifests: Iterable[Json]) -> list[Json]:
        """Creates several at a time, so neighbours may swap places."""
        return list(self._writers.map(self.create, manifests))

    def apply(self, manifest: Json) -> Json:
        """Creates or updates, by server-side apply."""
        path = f"{self.collection(manifest)}/{manifest['metadata']['name']}"
        content_type = "application/apply-patch+yaml"
        return self.request("PATCH", path, manifest, content_type, fieldManager="lab", force=True)

    def collection(self, manifest: Json) -> str:
        """The path under which objects like this one live."""
        version, kind = manifest["apiVersion"], manifest["kind"]
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if (root, kind) not in self._kinds:
            # A new custom resource takes a moment to be served.
            self._kinds[root, kind] = wait_for(
                lambda: self._discover(root, kind), f"the API to serve {kind} in {version}", 10
            )
        resource = self._kinds[root, kind]
        if resource["namespaced"]:
            root += f"/namespaces/{manifest['metadata'].get('namespace', 'default')}"
        return f"{root}/{resource['name']}"

    def forget_kinds(self) -> None:
        """For when custom resource definitions may have been deleted."""
        self._kinds.clear()

    def token(self, account: str, namespace: str = "default", pod: str | None = None) -> str:
        """A service account's token. Bound to one of its pods, it also names that pod's node."""
        spec: Json = {"expirationSeconds": 24 * 3600}
        if pod:
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": pod}
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return str(self.post(path, {"spec": spec})["status"]["token"])

    def answers(self, url: str) -> bool:
        """Whether a health check gives 200. It may be that of any component on loopback."""
        request = self.http.build_request("GET", url, timeout=5)
        if request.url.host != "127.0.0.1":
            raise LabError(f"{url} is not in the lab")
        if request.url.port != self.http.base_url.port:
            del request.headers["Authorization"]
        try:
            return self.http.send(request).is_success
        except httpx.TransportError:
            return False

    def _discover(self, root: str, kind: str) -> Json | None:
        resources: list[Json] = (self.find(root) or {}).get("resources", [])
        return next((r for r in resources if r["kind"] == kind and "/" not in r["name"]), None)
