"""The README's figures, taken from the tables in the docs so that they cannot drift apart."""

import re

from benchmarks.measure import ROOT, Table


def _cells(suite: str, *start: str) -> list[str]:
    """The row of a suite's table that begins with these cells."""
    page = (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")
    lines = re.search(rf"(?s)<!-- {suite} -->\n(.*?)<!-- end", page)[1].splitlines()
    rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return next(row for row in rows if row[: len(start)] == list(start))


def real_data(_: object) -> Table:
    yield [
        "Error over tuned ridge's",
        "`nonlinear=True`",
        "Default",
        "PLS, preprocessed",
        "RBF kernel",
        "Extra trees",
    ]
    for suite, label, count in (("numbers", "15 sets with numbers", 5), ("labels", "9 sets with classes", 3)):
        for name, mean in ((label, "all"), (f"… the {count} that we did not tune on", "set aside *")):
            curved, row = (
                _cells(table, f"**geometric mean, {mean}**") for table in (f"nonlinear-{suite}", suite)
            )
            yield [name, *(f"{float(cell):.2f}" for cell in (curved[1], row[1], *row[3:6]))]


def simulated(_: object) -> Table:
    speed, cross = _cells("kruskal-speed", "geometric mean"), _cells("studies", "cross")
    damage = _cells("damage", "both the clouds and the holes")
    yield ["Measure", "tensorhuber", "Beside it"]
    yield [
        "Speed of the paper's estimator, on one thread",
        f"{speed[3]} a plain NumPy version's",
        f"{speed[5]} TensorLy's",
    ]
    yield [
        "Error on the paper's cross, with no tuning by hand",
        cross[1],
        f"{cross[3]} for the paper's estimator, given the rank",
    ]
    yield [
        "Error on new images with clouds and holes",
        damage[2],
        f"{damage[3]} when mean-filled and unscreened",
    ]


SUITES = {"readme-real": real_data, "readme-simulated": simulated}
