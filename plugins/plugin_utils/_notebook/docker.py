"""A notebook as a container of Docker."""

from __future__ import annotations

import hashlib
import json
import re
from itertools import count
from typing import Any, Sequence

from .settings import CONFIG, GID, HOME, LABEL, PORT, SHM_GIB, UID, Json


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
