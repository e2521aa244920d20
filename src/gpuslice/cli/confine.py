"""`gpuslice confine`"""

from __future__ import annotations

import argparse
import time
from contextlib import nullcontext, suppress
from pathlib import Path

from gpuslice import config, native, oci
from gpuslice.cli import options
from gpuslice.daemon import docker, processes, returning, store
from gpuslice.daemon.books import Survey
from gpuslice.daemon.folders import Folders
from gpuslice.daemon.ledger import Ledger
from gpuslice.daemon.leftover import Leftover
from gpuslice.request import Refusal

HELP = "Keep a container that names no cap off the shares' memory. The runtime shim runs this; it needs no daemon."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", type=Path, help="the container's OCI bundle")
    options.add_config(parser)
    options.add_host_paths(parser)


def main(arguments: argparse.Namespace) -> int:
    settings, run_folder = config.load(arguments.config), arguments.run_folder.absolute()

    def read() -> tuple[Ledger, Survey]:
        from gpuslice.daemon.monitor import Monitor  # slow to import, with NVML's bindings
        from gpuslice.daemon.nvml import Nvml

        ledger = store.peek(arguments.ledger, run_folder / store.SPARE, processes.boot_id())
        survey = Monitor(Nvml(), Folders(run_folder / "shares").path).survey(ledger)
        return returning.with_room_kept(ledger, survey, settings, docker.will_start, time.monotonic()), survey

    def library() -> Path:
        return Path(arguments.library or native.artifact("libgpuslice.so")).absolute()

    container = oci.read(arguments.bundle)  # which refuses what only looks like a cap
    if not container.sees:
        return 0
    survey = read()[1]
    # A monitoring pod is needed most when a GPU has failed, and then runs without the library.
    with suppress(Refusal) if container.pod else nullcontext():
        Leftover(run_folder).admit(arguments.bundle, container.sees, survey, read, settings, library)
    return 0
