"""`gpuslice run`"""

from __future__ import annotations

import argparse
import os
import secrets
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Iterator

from gpuslice import client, config, native, units
from gpuslice.cli import child, options
from gpuslice.daemon import books, processes, steering
from gpuslice.daemon.folders import Folders
from gpuslice.daemon.ledger import Holder, Ledger, Life
from gpuslice.request import Refusal, Request

HELP = "Run a command on a share of a GPU."

_OWN_FAILURE = 125  # as in `docker run` and `env`, to tell it from the command's own


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--gpu GPUS] [--memory SIZE] [--compute PERCENT] [OPTION ...] -- COMMAND [ARGUMENT ...]"
    parser.add_argument("--gpu", metavar="GPUS", help="indexes or UUIDs, or all (default: one GPU with room)")
    options.add_caps(parser)
    parser.add_argument("--priority", metavar="LEVEL", help="high, normal or low; high needs --compute")
    parser.add_argument("--spill", metavar="SIZE", help="host memory for each GPU, for allocations beyond --memory")
    options.add_socket(parser)
    options.add_config(parser)
    parser.add_argument("argv", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(failure=_OWN_FAILURE)


def main(arguments: argparse.Namespace) -> int:
    argv = arguments.argv[1:] if arguments.argv[:1] == ["--"] else arguments.argv
    if not argv or not argv[0]:
        raise Refusal("There is no command to run. Give one after --, as in: gpuslice run --memory 2GiB -- nvidia-smi")
    request = options.caps(arguments)
    if arguments.gpu is not None:
        cards = units.parse_cards(arguments.gpu, "--gpu")
        request = replace(request, cards=cards, cards_name=units.spelled("--gpu", arguments.gpu))
    if arguments.priority is not None:
        priority = units.parse_priority(arguments.priority, "--priority")
        request = replace(request, priority=priority, priority_name=units.spelled("--priority", arguments.priority))
    if arguments.spill is not None:
        spill = units.parse_spill(arguments.spill, "--spill")
        request = replace(request, spill_mib=spill, spill_name=units.spelled("--spill", arguments.spill))
    env = dict(os.environ)
    if not request.takes_whole_cards:
        env["LD_PRELOAD"] = ":".join(filter(None, (_library(), env.get("LD_PRELOAD"))))
    return child.with_keeper(partial(_keep, arguments, request, argv, env))


def _keep(
    arguments: argparse.Namespace, request: Request, argv: list[str], env: dict[str, str], keeper: child.Keeper
) -> int:
    with ExitStack() as cleanup:
        try:
            # The daemon takes the share back when this process and all that it started have ended.
            name = os.path.basename(argv[0])
            answer = options.call(arguments, "run", request=request.to_json(), name=name, pid=os.getpid())
            variables, folder = answer["variables"], answer["folder"]
        except client.Unreachable as unreachable:
            variables, folder = cleanup.enter_context(_unreserved(request, config.load(arguments.config)))
            capped = "" if request.takes_whole_cards else " The caps still hold."
            print(f"gpuslice: warning: this run reserves nothing.{capped} {unreachable}", file=sys.stderr)
        return keeper.run(argv, {**env, **variables, processes.SHARE_VARIABLE: folder})


def _library() -> str:
    path = str(native.artifact("libgpuslice.so"))
    if " " in path or ":" in path:
        # The loader would split the path, print a warning, and run the command uncapped.
        raise Refusal(
            f"LD_PRELOAD cannot name {path}, which has a space or a colon. Set XDG_CACHE_HOME to a plain path."
        )
    return path


@contextmanager
def _unreserved(request: Request, host_config: config.Config) -> Iterator[tuple[dict[str, str], str]]:
    """The variables and folder of a share in a ledger of its own. This process does the daemon's measuring."""
    from gpuslice.daemon.monitor import TICK_SECONDS, Monitor  # slow to import, with NVML's bindings
    from gpuslice.daemon.nvml import Nvml

    def measure() -> None:
        while not ended.wait(TICK_SECONDS):
            monitor.tick([holder])

    with tempfile.TemporaryDirectory(prefix="gpuslice-") as root:
        folders = Folders(Path(root))
        monitor = Monitor(Nvml(), folders.path)
        survey = monitor.survey(Ledger())
        # With no ledger to say whose it is, memory in use now is no reason to refuse a cap.
        idle = replace(survey, cards=[replace(card, used_mib=0) for card in survey.cards])
        grants = books.grants_for(request, Ledger(), idle, host_config)
        this = processes.find(os.getpid())
        holder = Holder(secrets.token_hex(16), "process", "", grants, Life((this,) if this else ()))
        if not holder.whole:
            folders.create(holder.id, books.caps(Ledger((holder,)), host_config)[holder.id], mounted=False)
        ended = threading.Event()
        threading.Thread(target=measure, daemon=True).start()
        try:
            uuids = [grant.card for grant in grants]
            yield steering.variables(uuids, survey.cards, capped=not holder.whole), str(folders.path(holder.id))
        finally:
            ended.set()
