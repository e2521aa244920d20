"""`gpuslice policy`"""

from __future__ import annotations

import argparse

from gpuslice import units
from gpuslice.cli import options, status

HELP = "Set how a GPU's compute caps are enforced, for running shares too."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_cards(parser)
    parser.add_argument("policy", metavar="POLICY", help="off (0), fixed (1), elastic (2), or default for the host's")
    options.add_socket(parser)


def main(arguments: argparse.Namespace) -> int:
    policy = None if units.clean(arguments.policy).lower() == "default" else arguments.policy
    cards = units.parse_cards(arguments.card, "GPU")
    print(status.card_table(options.call(arguments, "policy", cards=cards, policy=policy)))
    return 0
