"""Passes the daemon's metrics, and what each pod uses, on to the cluster. They name tenants, so both take a token."""

from __future__ import annotations

import hmac
import json
from pathlib import Path

from gpuslice import client
from gpuslice.kube import usage
from gpuslice.request import Refusal

PATHS = ("/metrics", "/usage")


def answer(path: str, authorization: str, token_file: Path, socket_path: str) -> tuple[int, str]:
    try:
        token = token_file.read_bytes().strip()  # each time, since the kubelet replaces it
    except OSError:
        token = b""
    if not token or not hmac.compare_digest(authorization.encode(), b"Bearer " + token):
        return 401, "Send the token in the Secret gpuslice-metrics, as `Authorization: Bearer TOKEN`.\n"
    try:
        if path == "/usage":
            return 200, json.dumps(usage.rows(client.call("status", socket_path)))
        return 200, str(client.call("metrics", socket_path)["text"])
    except (client.Unreachable, Refusal) as error:
        return 503, f"{error}\n"
