"""What a notebook is, as a pod and as a container."""

from __future__ import annotations

import json
import os
import re
from typing import Any, Mapping

from gpuslice import units
from gpuslice.request import Refusal

from ...module_utils._registry.image_layers import split_name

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


def url(address: str, port: int) -> str:
    return f"http://{f'[{address}]' if ':' in address else address}:{port}/"
