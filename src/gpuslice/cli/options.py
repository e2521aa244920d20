"""Options that several commands have."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from gpuslice import client, config, units
from gpuslice.request import Request

_TIMEOUT_SECONDS = 30  # a call may have to start the daemon, and that the driver


def add_socket(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--socket", type=Path, default=client.DEFAULT, help="the daemon's (default: %(default)s)")


def call(arguments: argparse.Namespace, op: str, **fields: Any) -> dict[str, Any]:
    """The answer of the daemon that `add_socket` names."""
    return client.call(op, arguments.socket, _TIMEOUT_SECONDS, **fields)


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, default=config.DEFAULT, help="the host's (default: %(default)s)")


def add_host_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ledger", type=Path, default="/var/lib/gpuslice/ledger.json", help="(default: %(default)s)")
    parser.add_argument(
        "--run-folder", type=Path, default="/run/gpuslice", help="for the shares' folders (default: %(default)s)"
    )
    parser.add_argument("--library", type=Path, help="the library to mount in containers (default: this release's)")


def add_cards(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("card", metavar="GPU", help="an index or a UUID, several between commas, or all")


def add_caps(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--memory", metavar="SIZE", help="on each GPU: 2GiB, 2000MiB or 25%%")
    parser.add_argument("--compute", metavar="PERCENT", help="of each GPU's time: 1 to 100")


def caps(arguments: argparse.Namespace) -> Request:
    """A request with the caps of `add_caps`."""
    memory = units.Memory() if arguments.memory is None else units.parse_memory(arguments.memory, "--memory")
    return Request(
        memory_mib=memory.mib,
        memory_percent=memory.percent,
        compute=None if arguments.compute is None else units.parse_percent(arguments.compute, "--compute"),
        memory_name=units.spelled("--memory", arguments.memory) if arguments.memory else "",
        compute_name=units.spelled("--compute", arguments.compute) if arguments.compute else "",
    )
