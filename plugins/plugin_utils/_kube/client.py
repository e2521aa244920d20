"""The controller's client of the API server, for action plugins.

Ansible loads those before it forks, so the library, whose import takes most of a second, is imported once in a run.
"""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from typing import Any, Collection, Dict, Iterator

try:
    import kubernetes
except ImportError:
    kubernetes = None

Json = Dict[str, Any]

LACKING = "the controller lacks the Python package `kubernetes`"
OTHER_URL = "If the controller reaches it by another URL, set gpuslice_kube_api_server."
NOT_FOUND = 404
PAGE = 250
_REQUEST_SECONDS = 20


class ApiError(Exception):
    """`status` is 0 where no answer came. `answer` is the server's Status object, or has only a message."""

    def __init__(self, status: int, answer: Json, call: str) -> None:
        self.status, self.answer, self.cause = status, answer, str(answer.get("message", status)).rstrip(".")
        super().__init__(f"{call}: {self.cause}")


class Client:
    def __init__(self, library: Any) -> None:
        self._library, self.server = library, str(library.configuration.host)

    def call(self, method: str, path: str, body: object = None, absent: Collection[int] = (), **query: object) -> Json:
        """The answer as plain values. It is empty for a status in `absent`."""
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        try:
            response = self._library.call_api(
                path,
                method,
                query_params=[(key, value) for key, value in query.items() if value != ""],
                header_params={"Accept": "application/json", "Content-Type": kind},
                body=body,
                auth_settings=["BearerToken"],
                _return_http_data_only=True,
                _preload_content=False,
                _request_timeout=_REQUEST_SECONDS,
            )
            return dict(json.loads(response.data))
        except Exception as error:  # the library raises its own errors, urllib3's and ssl's
            status = getattr(error, "status", 0) or 0
            if status in absent:
                return {}
            try:
                answer = dict(json.loads(getattr(error, "body", "")))
            except (ValueError, TypeError):
                answer = {"message": str(getattr(error, "reason", error))}
            raise ApiError(status, answer, f"The API server at {self.server} failed {method} {path}") from error

    def items(self, path: str, absent: Collection[int] = (), **query: Any) -> Iterator[Json]:
        """In pages, so that no single answer of a large cluster outlasts the timeout. Each item gets its `kind`."""
        while page := self.call("GET", path, None, absent, limit=PAGE, **query):
            yield from ({"kind": page["kind"].removesuffix("List"), **item} for item in page.get("items") or ())
            query["continue"] = page.get("metadata", {}).get("continue")
            if not query["continue"]:
                return


@contextlib.contextmanager
def connected(kubeconfig: Any, agent: str = "gpuslice-ansible") -> Iterator[Client]:
    """`kubeconfig` is a dictionary or a path. The API server records `agent` as the manager of what it writes."""
    if kubernetes is None:
        raise ImportError(f"The cluster cannot be read: {LACKING}. Install it with pip.")
    # The library writes keys to files and removes them at exit, which an Ansible worker never reaches.
    with tempfile.TemporaryDirectory() as keys:
        settings, config = kubernetes.client.Configuration(), kubernetes.config
        try:
            if isinstance(kubeconfig, str):
                config.load_kube_config(os.path.expanduser(kubeconfig), None, settings, False, temp_file_path=keys)
            else:
                config.load_kube_config_from_dict(json.loads(json.dumps(kubeconfig)), None, settings, False, keys)
        except Exception as error:  # its own errors, and YAML's
            raise ApiError(0, {"message": str(error)}, "The kubeconfig cannot be used") from error
        library = kubernetes.client.ApiClient(settings)
        library.user_agent = agent
        yield Client(library)
