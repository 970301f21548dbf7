"""What a finished fit makes of each sample. A sample's prediction, weight and verdict are read together."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tensorhuber._arrays import Array
from tensorhuber._screening.inspection import Inspection, leverage_weights
from tensorhuber._screening.screen import ABSURD

VERDICTS = "ok", "filled", "repaired", "out of domain", "empty", "unusual", "outlier", "rejected"
COLOURS = {
    "ok": "#8c96a3",
    "filled": "#2a9d8f",
    "repaired": "#1f6fb2",
    "unusual": "#8e5bb5",
    "out of domain": "#5b3a8e",
    "outlier": "#e08a00",
    "rejected": "#c62828",
}


@dataclass(frozen=True)
class Reading:
    """Samples as the model sees them. `eta` is (N, outputs), and NaN for an image with no observed cell.

    `leading` is like it, and has the projection of the image along which each output changes most.
    """

    eta: Array
    found: Inspection
    covariate_ratio: Array
    leading: Array | None = None

    @property
    def scale_ratio(self) -> Array:
        """How many times too far out the image or a covariate lies, and else one."""
        return np.maximum(self.found.scale_ratio, self.covariate_ratio)

    @property
    def stands_out(self) -> Array:
        return self.found.out_of_domain | (self.covariate_ratio > 1)

    def warn(self) -> None:
        found = self.found
        counts = {
            "had corrupt cells, which were repaired": np.count_nonzero(found.replaced),
            "out of domain, where predictions are unreliable": found.out_of_domain.sum(),
            "with no observed cell, which get NaN": (found.missing == 1).sum(),
        }
        if parts := [f"{count} {what}" for what, count in counts.items() if count]:
            warnings.warn(
                f"Of {len(self.eta)} samples: {'; '.join(parts)}. diagnose says which.", stacklevel=3
            )


def verdict_codes(reading: Reading, excess: Array | None) -> Array:
    """Each sample's place in `VERDICTS`. `excess` is its residual over its fence, or None without y."""
    found, misfits = reading.found, excess is not None and excess > 1
    cases = {
        "empty": found.missing == 1,
        "rejected": reading.stands_out & misfits,
        "outlier": misfits,
        "out of domain": found.out_of_domain & (excess is None),
        "unusual": reading.stands_out,
        "repaired": found.replaced > 0,
        "filled": found.missing > 0,
    }
    return np.select(list(cases.values()), [np.uint8(VERDICTS.index(name)) for name in cases])


def diagnosis(reading: Reading, columns: dict[str, Array], excess: Array | None) -> pd.DataFrame:
    """The table of `diagnose`."""
    found = reading.found
    excess = None if excess is None else np.where(reading.scale_ratio < ABSURD, excess, np.inf)
    verdict = np.array(VERDICTS)[verdict_codes(reading, excess)]
    # Hampel's weights, which pass a half at the fence.
    weight = np.clip(2.5 - 2 * (0 if excess is None else excess), 0, 1) * leverage_weights(
        found, reading.covariate_ratio
    )
    measures = {
        "outlyingness": found.outlyingness,
        "score_distance": found.distances[:, 0],
        "orthogonal_distance": found.distances[:, 1],
    }
    return pd.DataFrame(
        columns
        | {"weight": np.where(np.isin(verdict, ["empty", "rejected"]), 0, weight)}
        | {name: np.where(verdict == "empty", np.nan, values) for name, values in measures.items()}
        | {"missing": found.missing, "replaced": found.replaced, "verdict": verdict}
    )
