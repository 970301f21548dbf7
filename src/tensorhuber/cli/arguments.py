"""The command's arguments."""

from argparse import ArgumentParser
from pathlib import Path


def parser() -> ArgumentParser:
    top = ArgumentParser(prog="tensorhuber", description="Robust regression on images, volumes and spectra.")
    commands = top.add_subparsers(dest="command", required=True)

    fit = commands.add_parser("fit", help="fit a model and write its results")
    fit.add_argument("data", type=Path, help="an NPZ file with arrays X and y, and optionally Z and groups")
    fit.add_argument("--method", choices=["ktr-hub", "ktr-ls"], default="ktr-hub", help="default: ktr-hub")
    fit.add_argument("--rank", type=int, default=1, help="the CP rank (default: 1)")
    fit.add_argument("--out", type=Path, required=True, help="the folder for the results")
    fit.add_argument("--overwrite", action="store_true", help="replace earlier results in that folder")

    demo = commands.add_parser("demo", help="recover a cross from contaminated data, and draw it")
    demo.add_argument("--out", type=Path, default=Path("tensorhuber-demo.png"), help="default: %(default)s")
    demo.add_argument("--seed", type=int, default=0, help="seeds the simulation (default: 0)")
    return top
