"""The command's arguments. Nothing heavy is imported here, so that --help is quick."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

EXAMPLE = "example: tensorhuber fit scans/ --table people.tsv --response age --covariates sex --out results/"


def parser() -> ArgumentParser:
    top = ArgumentParser(prog="tensorhuber", description="Robust regression on images, volumes and spectra.")
    commands = top.add_subparsers(dest="command", required=True)

    fit = commands.add_parser(
        "fit", help="fit a model, and write it with its maps and a report", epilog=EXAMPLE
    )
    _add_data(fit, "the folder for the results")
    columns = fit.add_argument_group("columns of the table, or arrays in a MAT, NPZ, HDF5 or Zarr file")
    columns.add_argument(
        "--response", type=_names, default=[], metavar="A,B", help="what to predict (default: an array y)"
    )
    columns.add_argument("--covariates", type=_names, default=[], metavar="A,B", help="numbers or text")
    columns.add_argument(
        "--confounds",
        type=_names,
        default=[],
        metavar="A,B",
        help="what the scores and maps must owe nothing to",
    )
    columns.add_argument(
        "--categorical", type=_names, default=[], metavar="A,B", help="covariates whose numbers are codes"
    )
    columns.add_argument("--groups", metavar="COLUMN", help="samples that folds must keep together")
    columns.add_argument(
        "--time", metavar="COLUMN", help="numbers or dates, by which folds are contiguous blocks"
    )
    scene = fit.add_argument_group("a scene in place of images: a GeoTIFF or ENVI cube, or one for each date")
    scene.add_argument(
        "--labels", type=Path, metavar="FILE", help="a raster, GeoJSON, or a table of coordinates"
    )
    scene.add_argument(
        "--window", type=_count, metavar="PIXELS", help="its odd width around each pixel (default: 5)"
    )
    scene.add_argument(
        "--max-pixels", type=_count, metavar="COUNT", help="more labels are thinned (default: 3000)"
    )
    model = fit.add_argument_group("the model")
    methods = ["auto", "cp", "tucker", "smooth", "sharp", "ktr-hub", "ktr-ls"]
    model.add_argument(
        "--method",
        choices=methods,
        default="auto",
        help="a structure that tunes itself, or the paper's estimators (default: auto)",
    )
    model.add_argument(
        "--nonlinear", action="store_true", default=None, help="add a curved function of a few projections"
    )
    model.add_argument(
        "--preprocess", metavar="STEPS", help="for spectra, from snv, msc, d1 and d2, such as snv,d1"
    )
    model.add_argument(
        "--task", choices=["regression", "classification"], help="default: classify text or two values"
    )
    model.add_argument(
        "--rank",
        type=_rank,
        metavar="R",
        help="a number, or 3,3,2 for tucker (default: learned; 1 for ktr-*)",
    )
    model.add_argument(
        "--loss", choices=["auto", "huber", "student", "squared", "poisson", "quantile", "logistic"]
    )
    model.add_argument("--quantile", type=float, metavar="LEVEL", help="predict this quantile")
    model.add_argument(
        "--penalty", choices=["ridge", "lasso", "elastic_net", "fused"], help="in place of learned priors"
    )
    model.add_argument("--strength", type=float, help="of the penalty (default: tuned)")
    model.add_argument("--positive", action="store_true", default=None, help="allow no negative weight")
    model.add_argument("--class-weight", choices=["balanced"], help="count each class alike")
    model.add_argument("--unordered", type=_names, metavar="M,M", help="modes with no neighbours, from 0")
    model.add_argument(
        "--mask", type=Path, metavar="FILE", help="an image that is not zero in the cells to use"
    )
    model.add_argument(
        "--no-screen",
        dest="screen",
        action="store_false",
        default=None,
        help="do not look for corrupt cells and samples",
    )
    model.add_argument("--device", help="cuda, to run on a GPU")
    model.add_argument(
        "--cv",
        type=_folds,
        default=5,
        metavar="FOLDS",
        help="for the report's scores; 0 skips them (default: 5)",
    )
    model.add_argument(
        "--permutations",
        type=_count,
        default=1000,
        metavar="COUNT",
        help="for the p-value and the corrected map; 0 skips them (default: 1000)",
    )
    model.add_argument("--background", type=Path, metavar="FILE", help="a volume to draw the maps on")
    model.add_argument("--seed", type=_count, default=0, help="seeds the folds (default: 0)")
    model.add_argument("--verbose", action="store_true", help="report each step of the fit")

    predict = commands.add_parser("predict", help="predict for new images")
    predict.add_argument("model", type=Path, help="the model.npz of a fit")
    _add_data(predict, "the CSV file for the predictions, or for a scene the .tif of its map")
    predict.add_argument("--level", type=float, default=0.9, help="the intervals' probability (default: 0.9)")

    demo = commands.add_parser("demo", help="recover a cross from contaminated data, and draw it")
    demo.add_argument(
        "--out",
        type=Path,
        default=Path("tensorhuber-demo.png"),
        help="the picture to write or replace (default: %(default)s)",
    )
    demo.add_argument("--seed", type=_count, default=0, help="seeds the simulation (default: 0)")

    reproduce = commands.add_parser(
        "reproduce", help="redraw the paper's figures and table; resumes after an interrupt"
    )
    reproduce.add_argument("--out", type=Path, default=Path("tensorhuber-paper"), help="default: %(default)s")
    reproduce.add_argument("--trials", type=_count, default=101, help="default: 101")
    reproduce.add_argument(
        "--study", action="append", choices=["cross", "logo", "cubes"], help="default: all"
    )
    reproduce.add_argument(
        "--method", action="append", choices=["ktr-hub", "ktr-ls", "auto"], help="default: all"
    )
    return top


def _add_data(command: ArgumentParser, out: str) -> None:
    command.add_argument(
        "images", type=Path, nargs="*", help="a folder, a pattern, files, or one file that holds all samples"
    )
    command.add_argument(
        "--table", type=Path, metavar="FILE", help="CSV, TSV or xlsx, with a row for each sample"
    )
    command.add_argument("--out", type=Path, required=True, help=out)
    command.add_argument("--overwrite", action="store_true", help="replace earlier results")
    data = command.add_argument_group("finding and holding the images")
    data.add_argument(
        "--id", metavar="COLUMN", help="the ids in the files' names (default: the one column that fits)"
    )
    data.add_argument("--paths", metavar="COLUMN", help="a column of paths to the images")
    data.add_argument("--variable", metavar="NAME", help="the images' array in a file that has several")
    data.add_argument(
        "--sample-axis", type=int, metavar="AXIS", help="where the samples lie in a stacked file, from 0"
    )
    data.add_argument(
        "--memory-limit",
        metavar="SIZE",
        help="such as 4GB; more than this streams from disk (default: half of memory)",
    )
    data.add_argument(
        "--clouds",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="a scene's mask of cells to take as holes, or one for each date",
    )
    data.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler, whose workers read the files")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _count(text: str) -> int:
    if not text.strip().isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _rank(text: str) -> int | tuple[int, ...]:
    return tuple(map(_count, text.split(","))) if "," in text else _count(text)


def _folds(text: str) -> int:
    if _count(text) == 1:
        raise ArgumentTypeError("one fold leaves nothing to train on: give 2 or more, or 0")
    return int(text)
