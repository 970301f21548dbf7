"""`tensorhuber reproduce` beside the published figures. Remove .cache/paper to start afresh."""

from pathlib import Path

import pandas as pd

from benchmarks.measure import Table
from tensorhuber.cli import main
from tensorhuber.cli.reproduce import METHODS

FOLDER = Path(__file__).parents[1] / ".cache" / "paper"
# Table I of Ollila & Kim (2022): seconds for KTR-Hub and KTR-LS.
PUBLISHED = {
    ("cross", "1"): (1.66, 1.48),
    ("cross", "2"): (5.53, 7.58),
    ("cross", "3"): (13.24, 17.10),
    ("logo", "3"): (7.59, 6.91),
    ("logo", "4"): (9.98, 11.78),
    ("logo", "5"): (12.20, 19.55),
    ("cubes", "4"): (36.10, 48.54),
}


def paper(_: Path | None) -> Table:
    if main(["reproduce", "--out", str(FOLDER)]):
        raise SystemExit(1)
    yield ["Study", "Method", "Rank", "Smallest Err", "Median", "Largest", "Seconds", "Published seconds"]
    for study, method, rank, *figures in pd.read_csv(FOLDER / "table1.csv", dtype={"rank": str}).to_numpy():
        published = f"{PUBLISHED[study, rank][method == 'ktr-ls']:.2f}" if method != "auto" else ""
        yield [study, METHODS[method], rank, *(f"{figure:.2f}" for figure in figures), published]


SUITES = {"paper": paper}
