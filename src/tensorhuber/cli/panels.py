"""Rows of coefficient maps on one colour scale, for the simulated studies."""

from pathlib import Path

from matplotlib.figure import Figure

from tensorhuber._arrays import Array
from tensorhuber.plotting import coefficient_map


def save_panels(path: Path, rows: list[dict[str, Array]]) -> None:
    """Each row maps titles to maps."""
    width, is_volume = max(map(len, rows)), any(values.ndim > 2 for row in rows for values in row.values())
    figure = Figure(figsize=((4 if is_volume else 2.6) * width + 0.8, 3.1 * len(rows)), layout="constrained")
    for row, canvases in zip(rows, figure.subplots(len(rows), width, squeeze=False)):
        for ax, (title, values) in zip(canvases, row.items()):
            axes = dict.fromkeys("xyz"[: values.ndim])
            coefficient_map(values, ax, axes=axes, limit=2 if is_volume else 1.2, colorbar=False)
            ax.set(title=title, xticks=[], yticks=[], xlabel="", ylabel="")
        for ax in canvases[len(row) :]:
            ax.set_axis_off()
    figure.colorbar(figure.axes[0].images[0], ax=figure.axes, shrink=0.8 / len(rows))
    figure.savefig(path, dpi=100)
