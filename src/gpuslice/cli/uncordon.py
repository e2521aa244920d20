"""`gpuslice uncordon`"""

from __future__ import annotations

import argparse

from gpuslice import units
from gpuslice.cli import options, status

HELP = "Let a cordoned GPU take shares again."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_cards(parser)
    options.add_socket(parser)


def main(arguments: argparse.Namespace) -> int:
    cards = units.parse_cards(arguments.card, "GPU")
    print(status.card_table(options.call(arguments, "uncordon", cards=cards)))
    return 0
