"""The examples, and every code sample in the manual."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

from tensorhuber.cli.arguments import parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def run_samples(page):
    names = {"__name__": "sample"}
    for code in re.findall(r"(?s)```python\n(.*?)```", page.read_text(encoding="utf-8")):
        exec(compile(code, page.name, "exec"), names)
    return names


def test_brain_age_and_the_page_that_builds_on_it():
    found = example("brain_age")
    assert found["samples"]["verdict"][7] == "outlier"
    assert found["samples"]["residual"].abs().median() < 5
    assert found["region"].flat[np.load("results/pattern.npy").argmin()]
    assert run_samples(ROOT / "docs/brain-scans.md")["new"].ids[0] == "sub-000"


def test_hyperspectral_clouds():
    errors = example("hyperspectral_clouds")["errors"]
    assert errors.loc["repaired", "size"] == 20
    assert (errors.loc[["ok", "filled", "repaired"], "median"] < 0.2).all()


def test_grid_search():
    assert example("grid_search")["search"].best_params_ == {"rank": 2}


def test_crop_type():
    assert example("crop_type")["accuracy"] > 0.65
    assert run_samples(ROOT / "docs/scenes.md")["paths"][0].exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / link).exists()
    for line in re.findall(r"(?m)^tensorhuber ((?:fit|predict|demo|reproduce).*)", text.replace("\\\n", "")):
        parser().parse_args(shlex.split(line, comments=True))
    if page.name not in ("brain-scans.md", "scenes.md"):
        run_samples(page)
