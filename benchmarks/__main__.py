"""Run benchmarks, print their tables, and write them into the docs."""

import os
import re
import warnings
from argparse import ArgumentParser
from pathlib import Path

from benchmarks import (
    damage,
    family,
    headlines,
    inference,
    jobs,
    kruskal,
    paper,
    real,
    real_sets,
    scale,
    self_tuning,
    timings,
    trust,
)

MODULES = (
    kruskal,
    self_tuning,
    real_sets,
    real,
    damage,
    trust,
    inference,
    jobs,
    family,
    scale,
    timings,
    paper,
    headlines,
)
SUITES = {name: suite for module in MODULES for name, suite in module.SUITES.items()}
DOCS = Path(__file__).parents[1] / "docs"


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)"
    )
    parser.add_argument("--data", type=Path, help="a folder of real data sets as NPZ files")
    parser.add_argument("--write", action="store_true", help="replace these suites' tables in the docs")
    options = parser.parse_args()
    # The suites damage their data on purpose, so warnings say nothing. Workers inherit the variable.
    warnings.simplefilter("ignore", UserWarning)
    os.environ["PYTHONWARNINGS"] = "ignore::UserWarning"
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {', '.join(unknown)}")
    for name in options.suites or SUITES:
        header, *rows = SUITES[name](options.data)
        table = "".join(
            f"| {' | '.join(map(str, row))} |\n" for row in [header, ["---"] * len(header), *rows]
        )
        print(f"{name}\n{table}", flush=True)
        for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")] if options.write else ():
            place, text = rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", page.read_text(encoding="utf-8")
            page.write_text(re.sub(place, lambda _, table=table: table, text, count=1), encoding="utf-8")


if __name__ == "__main__":
    main()
