"""Time everything that a user can call, and print one table of figures beside their goals.

    pip install ".[all]" --group test --group bench
    python benchmarks/run.py [SECTION ...] [--image cells.tif] [--folder /fast/disk]

It runs on Linux and macOS. The dock needs a screen: put `xvfb-run -a` in front if there is none.
"""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

VERDICTS = {True: "yes", False: "NO", None: ""}
# Each is a function in that module. It takes the options and a folder, and yields rows.
SECTIONS = {
    "workloads": "writers",
    "shapes": "writers",
    "scenes": "writers",
    "bucket": "writers",
    "overheads": "overheads",
    "recorder": "recorder",
    "commands": "commands",
    "dock": "dock",
    "live": "live",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--only", default="", help="of the races, those whose name has this text")
    parser.add_argument("--image", help="a TIFF; by default the demo camera")
    parser.add_argument("--folder", help="where to write; by default the temporary folder")
    parser.add_argument("--runs", type=int, default=3, help="of each race")
    parser.add_argument("--fresh-memory", action="store_true", help="do not touch it before a race")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"There is no section {min(unknown)}. Choose from {', '.join(SECTIONS)}.")
    print("| Case | Figure | Goal | Met |\n|---|---|---|---|")
    for section in options.sections or SECTIONS:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            rows = getattr(import_module(SECTIONS[section]), section)(options, Path(folder))
            for case, figure, goal, met in rows:
                print(
                    f"| {case:<52} | {figure:<66} | {goal:<6} | {VERDICTS[met]:<3} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
