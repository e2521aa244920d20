"""`gpuslice cordon`"""

from __future__ import annotations

import argparse

from gpuslice import units
from gpuslice.cli import options, status

HELP = "Give a GPU no new share until `gpuslice uncordon`. What runs on it is left alone."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_cards(parser)
    parser.add_argument("--reason", metavar="TEXT", help="shown in the status, and to those who are refused")
    options.add_socket(parser)


def main(arguments: argparse.Namespace) -> int:
    answer = options.call(arguments, "cordon", cards=units.parse_cards(arguments.card, "GPU"), reason=arguments.reason)
    print(status.card_table(answer))
    cordoned = {card["uuid"] for card in answer["cards"] if card["cordon"]}
    if left := [share for share in answer["shares"] if share["card"] in cordoned]:
        print(f"\nThese shares are still on a cordoned GPU:\n\n{status.share_table({**answer, 'shares': left})}")
    return 0
