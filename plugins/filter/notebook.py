"""What the role notebook decides. Internal to this collection."""

from __future__ import annotations

import hashlib
import json
import os
import re
from dataclasses import replace
from itertools import count
from typing import Any, Callable, Mapping, Sequence

from ..module_utils._registry.image_layers import split_name
from ..plugin_utils._kube.nodes import HOST_ANNOTATION  # also puts the collection's own Python on the path

# isort: split
from gpuslice import units
from gpuslice.kube import dialects, pods
from gpuslice.kube.names import SLOTS
from gpuslice.kube.placement.cluster import Cluster, read_node
from gpuslice.request import Refusal

PORT = 8888
HOME = "/work"
CONFIG = "/etc/gpuslice-notebook.json"
UID = 1000  # the user of Jupyter's own images
GID = 100
SHM_GIB = 2  # PyTorch's data loaders outgrow the default 64MiB
LABEL = "gpuslice.io/notebook"
_USER = re.compile(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?")

Json = Mapping[str, Any]


def notebook(user: object, image: str, memory: object, compute: object, port: int, public: bool) -> dict[str, Any]:
    """What a pod and a container have in common, or only `problems`."""
    try:
        if not _USER.fullmatch(str(user)):
            form = "up to 40 lower-case letters, digits and dashes, such as -e notebook_user=ada"
            raise Refusal(f"notebook_user is {str(user)!r}. Set it to {form}.")
        if not 0 <= port <= 65535:
            raise Refusal(f"notebook_port is {port}. Set it to a port, or to 0 to have one chosen.")
        mib = units.parse_memory(str(memory), "notebook_memory").mib
        if mib is None:
            raise Refusal(f"notebook_memory is {memory}. Set it to a size, such as 8GiB.")
        percent = 0 if str(compute) in ("0", "", "None") else units.parse_percent(str(compute), "notebook_compute")
        split_name(image)
    except (Refusal, ValueError) as error:
        return {"problems": [str(error)]}
    return {
        "problems": [],
        "user": str(user),
        "name": f"notebook-{user}",
        "image": image,
        "port": port,
        "public": public,
        "uid": UID,
        "gid": GID,
        "home": HOME,
        "config": CONFIG,
        "shm_gib": SHM_GIB,
        "command": ["python3", "-m", "jupyterlab", f"--config={CONFIG}"],
        # Jupyter refuses a file system that does not keep modes for its keys, as a volume's may not.
        "environment": {"HOME": HOME, "JUPYTER_RUNTIME_DIR": "/tmp/jupyter"},
        "limits": {"gpuslice.io/memory": f"{mib}Mi", **({"gpuslice.io/compute": str(percent)} if percent else {})},
        "caps": {"GPUSLICE_MEMORY": f"{mib}MiB", **({"GPUSLICE_COMPUTE": str(percent)} if percent else {})},
    }


def config(old: str, password: str) -> str:
    """The server's configuration. The old hash stays while it fits, since a new one restarts the server."""
    from cryptography.exceptions import InvalidKey
    from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

    try:
        hashed = json.loads(old)["IdentityProvider"]["hashed_password"]
        if password or not hashed:
            Argon2id.verify_phc_encoded(password.encode(), hashed.partition(":")[2])
    except (ValueError, KeyError, TypeError, InvalidKey):
        # The second set of RFC 9106. Where there is no password, nobody can log in.
        hasher = Argon2id(salt=os.urandom(16), length=32, iterations=3, lanes=4, memory_cost=64 << 10)
        hashed = f"argon2:{hasher.derive_phc_encoded(password.encode() or os.urandom(32))}"
    server = {"ip": "0.0.0.0", "port": PORT, "port_retries": 0, "open_browser": False, "root_dir": HOME}
    identity = {"hashed_password": hashed, "token": "", "allow_password_change": False}
    return json.dumps({"ServerApp": server, "IdentityProvider": identity}, indent=1) + "\n"


def container(wanted: Json, listing: Sequence[str], folder: str, configuration: str) -> dict[str, Any]:
    """The Docker commands that are due, and those that bring the old container back if the new one does not start.

    `listing` is from `docker ps`, a line of JSON for each notebook.
    """
    found = {entry["Names"]: entry for entry in map(json.loads, listing)}
    marks = {name: dict(re.findall(rf"{LABEL}-(\w+)=(\w+)", entry["Labels"])) for name, entry in found.items()}
    name, taken = wanted["name"], {int(mark.get("port", 0)) for mark in marks.values()}
    own = marks.get(name, {})
    port = wanted["port"] or int(own.get("port", 0)) or next(one for one in count(PORT) if one not in taken)
    variables = {**wanted["environment"], **wanted["caps"], "GPUSLICE_GPUS": "1"}
    arguments = [
        *(f"--name={name}", f"--hostname={name}", "--restart=unless-stopped", f"--user={UID}:{GID}"),
        *("--cap-drop=ALL", "--security-opt=no-new-privileges", f"--shm-size={SHM_GIB}g", "--no-healthcheck"),
        f"--publish={'' if wanted['public'] else '127.0.0.1:'}{port}:{PORT}",
        *(f"--volume={folder}/work:{HOME}:Z", f"--volume={folder}/config.json:{CONFIG}:ro,Z", f"--workdir={HOME}"),
        *(f"--env={key}={value}" for key, value in variables.items()),
        *(f"--entrypoint={wanted['command'][0]}", wanted["image"], *wanted["command"][1:]),
    ]
    digest = hashlib.sha256(json.dumps([arguments, configuration]).encode()).hexdigest()
    current = own.get("digest") == digest
    old, undo = f"{name}.old", []
    if current:
        commands = [] if found[name]["Status"].startswith("Up") else [["start", name]]
    else:
        labels = [f"--label={LABEL}{end}" for end in (f"={wanted['user']}", f"-port={port}", f"-digest={digest}")]
        commands = [["run", "--detach", *labels, *arguments]]
        if name in found:  # it stays until its successor has started
            commands = [["stop", name], ["rename", name, old], *commands, ["rm", old]]
            undo = [["rename", old, name], ["start", name]]
    commands = [["rm", "--force", old]] * (old in found) + commands
    return {"exists": name in found, "current": current, "port": port, "commands": commands, "undo": undo}


def place(wanted: Json, found: Json, hosts: Sequence[str], storage_class: str, named: str = "") -> dict[str, str]:
    """The node that the pod is tied to, and its host. No run moves a pod away from its work unless it is told to.

    `found` has the notebook's `deployment` and `pods`, and our `nodes`. `named` is the host that it must be on.
    """
    spec = found["deployment"]["spec"]["template"]["spec"] if found["deployment"] else {}
    host_of = {
        node["metadata"]["name"]: node["metadata"].get("annotations", {}).get(HOST_ANNOTATION)
        for node in found["nodes"]
    }
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    before = required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0] if required else ""
    on_volume = any("persistentVolumeClaim" in volume for volume in spec.get("volumes", []))
    try:
        if spec and on_volume != bool(storage_class):
            raise Refusal(
                f"This notebook's work is in {'a volume' if on_volume else 'a folder of its node'}. Give "
                "notebook_storage_class as before, or run with notebook_state=absent first and copy the work."
            )
        if named:
            names = [name for name, host in host_of.items() if host == named]
        elif before and not storage_class:
            names = [name for name, host in host_of.items() if name == before and host in hosts]
        else:
            usable = [node["metadata"]["name"] for node in found["nodes"] if _takes_notebooks(node)]
            names = [name for name in usable if storage_class or host_of[name] in hosts]
        if not names:
            what = (
                f"{named or before} is not a node of the inventory that gives" if named or before else "No node gives"
            )
            raise Refusal(f"{what} shares. Run site.yml, name a host in notebook_host, or set notebook_engine=docker.")
        is_free = bool(storage_class and not named)
        # What runs as it is needs no room, and a pod that is tied to no node can wait for some.
        is_same = spec and _size(spec["containers"][0]["resources"]["limits"]) == _size(wanted["limits"])
        needs_room = (spec and not is_same) if is_free else not (is_same and names == [before])
        node = _with_room(wanted, found, names) if needs_room else names[0]
    except Refusal as refusal:
        return {"node": "", "host": "", "problem": str(refusal)}
    return {"node": "" if is_free else node, "host": "" if is_free else host_of[node], "problem": ""}


def _with_room(wanted: Json, found: Json, names: Sequence[str]) -> str:
    """As our scheduler would choose, once the notebook's present pod has ended."""
    cluster, own = Cluster(), {pod["metadata"]["uid"] for pod in found["pods"]}
    for node in found["nodes"]:
        known = read_node(node)
        report = known.report and replace(
            known.report,
            rooms=known.report.rooms_without(own),
            shares=tuple(share for share in known.report.shares if share[0] not in own),
        )
        cluster.set_node(node["metadata"]["name"], replace(known, report=report, silent=False))
    containers = [{"name": "notebook", "resources": {"limits": wanted["limits"]}}]
    pod = pods.read({"metadata": dict.fromkeys(("uid", "namespace", "name"), ""), "spec": {"containers": containers}})
    assert pod is not None
    if ratings := cluster.rate(pod, names):
        return max(ratings, key=ratings.__getitem__)
    reasons = ". ".join(sorted({each.removeprefix("node(s) ") for each in cluster.reasons(pod, names).values()}))
    raise Refusal(f"The notebook is left as it is, since the nodes that it may use {reasons}. Ask for less, or later.")


def _size(limits: Json) -> object:
    request = dialects.from_limits(limits)
    return request and (request.memory_mib, request.compute)


def _takes_notebooks(node: Json) -> bool:
    """A cordon, and a node that is not ready, show as taints too."""
    taints = (node.get("spec") or {}).get("taints") or ()
    return all(taint["key"] == SLOTS or taint["effect"] == "PreferNoSchedule" for taint in taints)


def url(address: str, port: int) -> str:
    return f"http://{f'[{address}]' if ':' in address else address}:{port}/"


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "notebook": notebook,
            "notebook_config": config,
            "notebook_container": container,
            "notebook_place": place,
            "notebook_url": url,
        }
