"""`python -m hardware`"""

from __future__ import annotations

import argparse
import os
import platform
import shutil
import signal
import sys
from pathlib import Path

from gpuslice import native
from hardware import ROOT, SECONDS, Failure, check, kit, show

_NO_VERDICT = 2


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m hardware",
        description="Measure the caps, their cost and the driver's behaviour on a GPU, and write a report.",
        epilog="The exit code is 0 if the caps held, 1 if one did not, and 2 if not all could be measured.",
    )
    add = parser.add_argument
    add("--out", type=Path, default=ROOT / "hardware-report", metavar="FOLDER", help="for report.txt and report.json")
    add("--gpu", metavar="GPU", help="an index or a UUID (default: the first idle GPU)")
    add("--even-if-busy", action="store_true", help="measure a GPU that others are using")
    add("--python", metavar="PATH", help="a Python with PyTorch (default: the first python3 on the PATH that has it)")
    add("--only", nargs="+", default=[], metavar="NAME", help="only the measurements whose names start so")
    add("--skip", nargs="+", default=[], metavar="NAME", help="leave out those whose names start so, such as torch")
    add("--quick", action="store_true", help="fewer and shorter measurements")
    add("--seconds", type=int, help=f"stop after this time (default: {SECONDS} for torch, and as long for the rest)")
    add("--kit", type=Path, default=kit.DEFAULT, metavar="FOLDER", help="the files that were built beforehand")
    add("--prepare", action="store_true", help="build the kit, and measure nothing")
    add("--arch", choices=native.ARCHITECTURES, default=platform.machine(), help="the processor to --prepare for")
    options = parser.parse_args()
    if options.seconds is not None and options.seconds < 1:
        parser.error(f"--seconds must be at least 1, and is {options.seconds}")
    if options.python:  # processes start in another folder, and a resolved link would leave its virtual environment
        options.python = os.path.abspath(shutil.which(options.python) or options.python)
    return options


def main() -> int:
    options = _options()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        if options.prepare:
            kit.prepare(options.kit, options.arch)
            print(f"Built {options.kit} for {options.arch}. Bring it along with this checkout.")
            return 0
        options.out.mkdir(parents=True, exist_ok=True)
        report = check.run(options)
    except (Failure, OSError) as error:
        print(f"hardware check: {error}", file=sys.stderr)
        return _NO_VERDICT
    show(f"\n{report.summary()}\nThe report is in {options.out}.")
    return report.exit_code()


if __name__ == "__main__":
    sys.exit(main())
