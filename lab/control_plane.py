"""etcd, an API server and schedulers as plain processes on loopback, for nodes that are only objects. Needs no root."""

import json
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import urllib3
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gpuslice.kube import dialects
from gpuslice.kube.names import SCHEDULER, SLOTS, Json
from lab import debian, kubernetes
from lab.scenario import Scenario
from lab.shell import LabError

_T = TypeVar("_T")
_PATCH = "application/strategic-merge-patch+json"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class ControlPlane:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack = folder, stack
        self._programs = kubernetes.programs(debian.pool(), Scenario.kubernetes) / "usr/bin"
        self._port, self._token = free_port(), secrets.token_hex(16)
        self._authority = folder / "certificates/apiserver.crt"
        self._http = urllib3.PoolManager(maxsize=16, ca_certs=str(self._authority), retries=False, timeout=60)
        self._running: dict[subprocess.Popen[bytes], Path] = {}
        self.kubeconfig = folder / "kubeconfig"

    def start(self) -> None:
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.spawn(
            "etcd",
            [self._programs / "etcd", f"--data-dir={self._folder / 'etcd'}", f"--listen-peer-urls={peers}"],
            [f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"],
        )
        key, tokens = self._folder / "accounts.key", self._folder / "tokens.csv"
        form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        key.write_bytes(ec.generate_private_key(ec.SECP256R1()).private_bytes(*form))
        tokens.write_text(f"{self._token},admin,admin,system:masters\n")
        self.spawn(
            "kube-apiserver",
            [self._programs / "kube-apiserver", f"--etcd-servers={clients}", f"--token-auth-file={tokens}"],
            ["--bind-address=127.0.0.1", f"--secure-port={self._port}", f"--cert-dir={self._authority.parent}"],
            ["--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--authorization-mode=RBAC"],
            [f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"],
            ["--service-account-issuer=lab", "--service-cluster-ip-range=10.96.0.0/16", "--allow-privileged"],
            ["--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"],  # both need a controller manager
        )
        server = {"server": f"https://127.0.0.1:{self._port}", "certificate-authority": str(self._authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "clusters": [{"name": "lab", "cluster": server}],
            "users": [{"name": "lab", "user": {"token": self._token}}],
        }
        self.kubeconfig.write_text(json.dumps(config))
        self.until("the API server is ready", lambda: self._ready() and self.call("GET", "/api/v1/namespaces/default"))

    def call(self, method: str, path: str, body: object = None) -> Json:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        if method == "PATCH":
            headers["Content-Type"] = _PATCH
        data = None if body is None else json.dumps(body)
        answer = self._http.request(method, f"https://127.0.0.1:{self._port}{path}", body=data, headers=headers)
        if answer.status >= 300:
            raise LabError(f"{method} {path} gave {answer.status}: {answer.data[:500]!r}")
        return dict(json.loads(answer.data))

    def extender(self, *options: str) -> tuple["subprocess.Popen[bytes]", int]:
        """The process, and the port for its scheduler."""
        port, probes = free_port(), free_port()
        process = self.spawn(
            f"extender-{port}",
            [sys.executable, "-m", "gpuslice.kube", "extender", f"--kubeconfig={self.kubeconfig}", *options],
            ["--address=127.0.0.1", f"--port={probes}", f"--scheduler-port={port}"],
        )
        url = f"http://127.0.0.1:{probes}/readyz"
        self.until("the extender is ready", lambda: urllib3.request("GET", url, retries=False).status == 200)
        return process, port

    def webhook(self, kubeconfig: Path, tls_folder: Path, *options: str) -> tuple["subprocess.Popen[bytes]", int]:
        """The process, and its port. Its certificate must name 127.0.0.1."""
        port = free_port()
        process = self.spawn(
            f"webhook-{port}",
            [sys.executable, "-m", "gpuslice.kube", "webhook", f"--kubeconfig={kubeconfig}"],
            ["--address=127.0.0.1", f"--port={port}", f"--tls-folder={tls_folder}", *options],
        )
        pool = urllib3.PoolManager(ca_certs=str(tls_folder / "tls.crt"), retries=False)
        self.until(
            "the webhook is ready", lambda: pool.request("GET", f"https://127.0.0.1:{port}/readyz").status == 200
        )
        return process, port

    def kubeconfig_of(self, namespace: str, account: str, pod: str = "") -> Path:
        """With the rights of a service account, and a token as `pod` would have it."""
        spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}} if pod else {}
        made = self.call("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token", {"spec": spec})
        path = self._folder / f"kubeconfig-{secrets.token_hex(4)}"
        path.write_text(self.kubeconfig.read_text().replace(self._token, made["status"]["token"]))
        return path

    @property
    def programs(self) -> Path:
        return self._programs

    def kubectl(self, *arguments: str, text: str = "") -> "subprocess.CompletedProcess[str]":
        command = [
            str(self._programs / "kubectl"),
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self._folder / 'cache'}",
        ]
        return subprocess.run([*command, *arguments], input=text, capture_output=True, text=True, check=False)

    def scheduler(self, extender_port: int | None = None, **settings: object) -> "subprocess.Popen[bytes]":
        """The default scheduler, or with an extender's port, ours as the role configures it."""
        config: Json = {"leaderElection": {"leaderElect": False}, "clientConnection": {}}
        if extender_port:
            names = [SLOTS, *dialects.share_names(dialects.RESOURCES)]
            extender = {
                "urlPrefix": f"http://127.0.0.1:{extender_port}",
                **{f"{verb}Verb": verb for verb in ("filter", "prioritize", "preempt", "bind")},
                "weight": 2,
                "nodeCacheCapable": True,
                "httpTimeout": "30s",
                "managedResources": [{"name": name, "ignoredByScheduler": True} for name in names],
            }
            config.update(percentageOfNodesToScore=100, profiles=[{"schedulerName": SCHEDULER}], extenders=[extender])
            config["clientConnection"] = {"qps": 200, "burst": 400}
        config.update(settings, apiVersion="kubescheduler.config.k8s.io/v1", kind="KubeSchedulerConfiguration")
        config["clientConnection"] = {**config["clientConnection"], "kubeconfig": str(self.kubeconfig)}
        path = self._folder / f"scheduler-{secrets.token_hex(4)}.json"
        path.write_text(json.dumps(config))
        return self.spawn(path.stem, [self._programs / "kube-scheduler", f"--config={path}", "--secure-port=0"])

    def end(self, process: "subprocess.Popen[bytes]") -> None:
        self._running.pop(process, None)
        process.kill()
        process.wait()

    def until(self, what: str, condition: Callable[[], _T], seconds: float = 120) -> _T:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for process, log in self._running.items():
                if process.poll() is not None:
                    raise LabError(f"{log.stem} ended before {what}: {log.read_text()[-1500:]}")
            with suppress(urllib3.exceptions.HTTPError, LabError):
                if result := condition():
                    return result
            time.sleep(0.1)
        raise LabError(f"After {seconds:g} s it is still not so that {what}. The logs are in {self._folder}.")

    def _ready(self) -> bool:
        url, headers = f"https://127.0.0.1:{self._port}/readyz", {"Authorization": f"Bearer {self._token}"}
        return self._authority.exists() and self._http.request("GET", url, headers=headers).status == 200

    def spawn(self, name: str, *argv: Sequence[Any]) -> "subprocess.Popen[bytes]":
        log = self._folder / f"{name}.log"
        with log.open("wb") as file:
            process = subprocess.Popen([str(word) for part in argv for word in part], stdout=file, stderr=file)
        self._running[process] = log
        self._stack.callback(self.end, process)
        return process


@contextmanager
def control_plane(folder: Path) -> Iterator[ControlPlane]:
    with ExitStack() as stack:
        plane = ControlPlane(folder, stack)
        plane.start()
        yield plane
