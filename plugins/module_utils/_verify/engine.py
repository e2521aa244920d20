"""Runs the probe: on the host, in a Docker container, or in one of containerd's."""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import shutil
import subprocess
import uuid
from typing import Any, Iterator, Mapping, Sequence

from .._engines import rancher
from .._engines import state as engines
from .._host import systemd
from .._host.machine import NOT_RUN, TIMED_OUT, Machine, Output
from .cards import Card
from .nvml import RELEASE
from .room import NAME_PREFIX

PROBE = f"{RELEASE}/bin/gpuslice-probe"
PROBE_INSIDE = "/gpuslice-probe"
REPORT_VERSION = 1
_SITE_IMAGE = re.compile("/gpuslice/gpuslice[:@]")
USUAL_TIMEOUT = 60
LONGER = "On a slow host, give the checks longer with verify_timeout (a module's `timeout`)."
_PULL_SECONDS = 600
_START_SECONDS = 15  # on top of the probe's own timeout, which is the cleaner end


class ProbeError(Exception):
    """A measurement gave no result. The text is the cause, for the user."""


def stretched(seconds: float, timeout: int) -> float:
    """A wait of `seconds` grows with the timeout. A timeout below the usual one shortens only the probe's own time."""
    return seconds * max(1, timeout / USUAL_TIMEOUT)


def run(argv: Sequence[str], timeout: float, environment: Mapping[str, str | None] | None = None) -> Output:
    done = Machine.on_path().run(*argv, timeout=timeout, environment=environment)
    if done.status in (NOT_RUN, TIMED_OUT):
        raise ProbeError(f"{done.errors}. {LONGER if done.status == TIMED_OUT else 'Run site.yml.'}")
    return done


def output_of(argv: Sequence[str], timeout: float, failure: str) -> str:
    done = run(argv, timeout)
    if done.status:
        raise ProbeError(f"{failure}: {done.errors.strip()[-600:]}")
    return done.text


def parse_report(output: str, errors: str) -> dict[str, Any]:
    try:
        report: dict[str, Any] = json.loads(output.strip().splitlines()[-1])
        version = report["version"]
    except (ValueError, LookupError, TypeError):
        cause = (errors or output).strip()[-600:] or "no output"
        fix = f". {LONGER}" if cause.endswith("within the timeout") else ""
        raise ProbeError(f"The probe gave no result: {cause}{fix}") from None
    if version != REPORT_VERSION:
        raise ProbeError(f"The probe's report has version {version}, and not {REPORT_VERSION}. Run site.yml.")
    if "error" in report:
        raise ProbeError(f"The probe could not use the GPU: {report['error']}.")
    return report


def probe_host(cards: Sequence[Card], timeout: int) -> dict[str, Any]:
    # Where CUDA finds a MIG instance, it lists no ordinary GPU.
    ordinary = ",".join(card.uuid for card in cards if card.uuid and not card.mig)
    env = {"CUDA_VISIBLE_DEVICES": ordinary if any(card.mig for card in cards) else None}
    done = run([PROBE, "--timeout", str(timeout), "cards"], timeout + stretched(_START_SECONDS, timeout), env)
    return parse_report(done.text, done.errors)


@contextlib.contextmanager
def holding(options: Sequence[str], timeout: int) -> Iterator[str]:
    """Keeps a share that nothing uses, and yields its id. The share also ends if this module is killed."""
    argv = [f"{RELEASE}/bin/gpuslice", "run", *options, "--", "sh", "-c", 'echo "$GPUSLICE_SHARE_DIR"; exec cat']
    pipe, seconds = subprocess.PIPE, stretched(USUAL_TIMEOUT, timeout)
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, errors="replace") as keeper:
        assert keeper.stdout
        if not select.select([keeper.stdout], [], [], seconds)[0]:
            keeper.kill()
            raise ProbeError(f"gpuslice gave no share within {seconds:g} s. {LONGER}")
        said = keeper.stdout.readline().strip()
        if not said.startswith("/"):
            raise ProbeError(f"No share can be reserved: {said[-600:] or 'no output'}")
        yield os.path.basename(os.path.dirname(said))


def label_probe() -> None:
    """SELinux lets a container start only from a file of the containers' own type. Its policy may have none."""
    if os.path.exists("/sys/fs/selinux/enforce"):
        with contextlib.suppress(OSError):
            os.setxattr(PROBE, "security.selinux", b"system_u:object_r:container_file_t:s0\0")


class Engine:
    def __init__(self, timeout: int) -> None:
        self.timeout = timeout
        self._run_seconds = timeout + stretched(_START_SECONDS, timeout)
        self._answer_seconds = stretched(USUAL_TIMEOUT, timeout)
        self._pull_seconds = stretched(_PULL_SECONDS, timeout)
        self.image = ""
        self.started: list[str] = []  # container ids, as the ledger has them

    def use_image(self, image: str | None) -> bool:
        """Without a name, the site's image if the host has one. False if there is none."""
        images = self._images()
        at_hand = next(filter(_SITE_IMAGE.search, images), "")
        self.image = image or at_hand
        if self.image and _short(self.image) not in map(_short, images):
            try:
                self._pull()
            except ProbeError:
                # The site's tag follows the controller's sources, which may be newer than the last run of site.yml.
                if not (at_hand and _SITE_IMAGE.search(self.image)):
                    raise
                self.image = at_hand
        return bool(self.image)

    def probe(self, variables: Mapping[str, str], arguments: Sequence[str], *options: str) -> dict[str, Any]:
        name = NAME_PREFIX + uuid.uuid4().hex[:12]
        variables = {**variables, "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
        settings = [word for key, value in variables.items() for word in ("--env", f"{key}={value}")]
        # The probe's own timeout ends the container even if this module is killed.
        command = [PROBE_INSIDE, "--timeout", str(self.timeout), *arguments]
        try:
            done = self._run(name, [*settings, *options], command)
        except ProbeError:
            with contextlib.suppress(ProbeError):  # the first error is the cause
                self._remove(name)
            raise
        return parse_report(done.text, done.errors)

    def remove_leftovers(self) -> None:
        """Those of a verification that was killed. No other may be going on."""
        for name in self._containers():
            if re.fullmatch(NAME_PREFIX + "[0-9a-f]{12}", name):
                self._remove(name)

    def _containers(self) -> list[str]:
        raise NotImplementedError

    def _images(self) -> list[str]:
        raise NotImplementedError

    def _pull(self) -> None:
        raise NotImplementedError

    def _run(self, name: str, options: list[str], command: list[str]) -> Output:
        raise NotImplementedError

    def _remove(self, name: str) -> None:
        raise NotImplementedError


class Docker(Engine):
    def _containers(self) -> list[str]:
        self._refuse_stopped()
        listing = ["docker", "ps", "--all", "--filter", f"name={NAME_PREFIX}", "--format", "{{.Names}}"]
        return output_of(listing, self._answer_seconds, "Docker does not answer").split()

    def _refuse_stopped(self) -> None:
        """The first question would start it, through docker.socket. One that is not enabled is meant to start so."""
        shown = systemd.show(Machine.on_path(), "ActiveState,UnitFileState", "docker")[0]
        if (shown.get("ActiveState"), shown.get("UnitFileState")) == ("inactive", "enabled"):
            raise ProbeError("Docker is stopped. Start it with `systemctl start docker`, and verify again.")

    def _images(self) -> list[str]:
        listing = ["docker", "images", "--format", "{{.Repository}}:{{.Tag}}"]
        return [
            name
            for name in output_of(listing, self._answer_seconds, "Docker does not answer").split()
            if "<" not in name
        ]

    def _pull(self) -> None:
        if run(["docker", "image", "inspect", "--", self.image], self._answer_seconds).status:
            output_of(
                ["docker", "pull", "--quiet", "--", self.image], self._pull_seconds, f"Docker can't pull {self.image}"
            )

    def _run(self, name: str, options: list[str], command: list[str]) -> Output:
        runtime = [] if "--gpus" in options else ["--runtime", "nvidia"]  # the two ways that users have
        create = ["docker", "create", "--rm", "--name", name, *runtime, "--network", "none", *options]
        create += ["--mount", f"type=bind,src={os.path.realpath(PROBE)},dst={PROBE_INSIDE},readonly"]
        create += ["--entrypoint", command[0], "--", self.image, *command[1:]]
        self.started.append(output_of(create, self._answer_seconds, "Docker can't create the container").strip())
        return run(["docker", "start", "--attach", name], self._run_seconds)

    def _remove(self, name: str) -> None:
        run(["docker", "rm", "--force", "--volumes", name], self._answer_seconds)


class Containerd(Engine):
    def __init__(self, timeout: int) -> None:
        super().__init__(timeout)
        program, self._certs_folder = engines.ctr()
        # The kubelet's namespace: the image is there already, and the kubelet collects it when the disk fills.
        self._ctr = (*program, "--namespace", "k8s.io")

    def _containers(self) -> list[str]:
        listing = [*self._ctr, "containers", "list", "--quiet"]
        return output_of(listing, self._answer_seconds, "containerd does not answer").split()

    def _images(self) -> list[str]:
        return output_of(
            [*self._ctr, "images", "list", "--quiet"], self._answer_seconds, "containerd does not answer"
        ).split()

    def _pull(self) -> None:
        pull = [*self._ctr, "images", "pull", "--hosts-dir", self._certs_folder, self.image]
        try:
            output_of(pull, self._pull_seconds, f"containerd can't pull {self.image}")
        except ProbeError:
            # Where config.toml itself holds the registry's CA and account, only a pull through CRI gets them.
            if not shutil.which("crictl") or run(["crictl", "pull", "--", self.image], self._pull_seconds).status:
                raise

    def _run(self, name: str, options: list[str], command: list[str]) -> Output:
        self.started.append(name)
        argv = [*self._ctr, "run", "--rm", "--runc-binary", "/usr/bin/gpuslice-runtime", *options]
        argv += ["--mount", f"type=bind,src={os.path.realpath(PROBE)},dst={PROBE_INSIDE},options=rbind:ro"]
        return run([*argv, self.image, name, *command], self._run_seconds)

    def _remove(self, name: str) -> None:
        run([*self._ctr, "tasks", "delete", "--force", name], self._answer_seconds)
        run([*self._ctr, "containers", "delete", name], self._answer_seconds)


def _short(image: str) -> str:
    """As `docker images` lists it."""
    return re.sub(r"^docker\.io/(library/)?", "", image)


def choose_engine(name: str, timeout: int) -> Engine:
    if name == "auto":
        # A node may have Docker's client alone, or Podman's under that name.
        has_ctr = shutil.which("ctr") or rancher.ctr()
        name = "docker" if shutil.which("dockerd") or not has_ctr else "containerd"
    return Docker(timeout) if name == "docker" else Containerd(timeout)
