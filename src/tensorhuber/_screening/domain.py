"""How far an image lies from the training ones, as in MacroPCA (Hubert et al., 2019).

The score distance is measured within the principal images, in their deviations. The orthogonal distance
is what they leave, the root of the Q residual. Random probes give two more for almost nothing. The roughness
is a sketch of the Mahalanobis distance under the `ImageModel`, which shows noise and stripes on smooth
images. The flatness is one over that of the raw image, which shows a blank, a flat line or too small a unit.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tensorhuber._algebra import row_squares
from tensorhuber._arrays import MAD_TO_SD, Array, DeviceArray, double, host, like
from tensorhuber._threads import in_parts

# As in MacroPCA, a distance to the power 2/3 is taken as normal (Wilson & Hilferty, 1931).
POWER = 2 / 3
# In robust deviations. The normal law would allow 3.1, but real images have longer tails.
CUTOFF = 5.0
# Independent cells give all images nearly one distance, but half as much again is no cause for doubt.
# Four probes can seem flat by chance, so that takes 36 times the usual.
LEAST_SPREADS = np.array([0.07, 0.07, 0.07, 2])
# With 8, a third of the spectra from a like instrument passed. With 16, 4% of ordinary ones failed.
N_COMPONENTS = 12
N_PROBES = 4
TINY = 1e-6


@dataclass(frozen=True)
class Domain:
    """`components` are the principal images, and `deviations` those of their scores.

    `blank` is what the `probes` give for a raw image of zeros. `usual` has the medians of the four distances,
    and `spread` the robust deviations of their ratios to those, to the `POWER`. It may grow after a fit, and
    `first_spread` is what it was, so that new images are repaired as the training ones were.
    """

    components: Array
    deviations: Array
    probes: Array
    blank: Array
    usual: Array
    spread: Array
    first_spread: Array

    @classmethod
    def learned(cls, images: Array, probes: Array, blank: Array, unseen: Array) -> Domain:
        """From centred `images`. `unseen` are images that did not shape the `probes`."""
        count = min(N_COMPONENTS, len(images) // 4, images.shape[1] // 4)
        # An image lies close to components that it has shaped, so the others give its distances.
        grams = in_parts(lambda cells: (part := double(images[:, cells])) @ part.T, *images.T.shape)
        gram, folds = np.sum(grams, axis=0), np.arange(len(images)) % 4
        scores = np.zeros((len(images), count))
        for test in (folds == fold for fold in np.unique(folds)):
            duals = _principal(gram[~test][:, ~test], count)[0]
            scores[test, : duals.shape[1]] = gram[test][:, ~test] @ duals
        duals, deviations = _principal(gram, count)
        # Past the last component along which unseen images vary, there is only the noise of the seen ones.
        unseen_deviations = np.sqrt(np.mean(scores**2, axis=0))[: len(deviations)]
        count = np.flatnonzero(unseen_deviations > deviations / 2).max(initial=-1) + 1
        scores = scores[:, :count]
        squares = row_squares(scores / deviations[:count]), gram.diagonal() - row_squares(scores)
        distances = *np.sqrt(np.maximum(squares, 0)), *_probed(unseen @ probes.T, blank)
        usual, upper = np.maximum([np.quantile(values, [0.5, 0.75]) for values in distances], TINY).T
        spread = np.maximum(MAD_TO_SD * ((upper / usual) ** POWER - 1), LEAST_SPREADS)
        components = np.hstack(
            in_parts(lambda cells: duals[:, :count].T @ images[:, cells], *images.T.shape), dtype=np.float32
        )
        return cls(components, deviations[:count], probes, blank, usual, spread, spread)

    def distances(self, images: DeviceArray, squares: Array) -> Array:
        """(n, 4), for images with these sums of squares."""
        products, count = images @ like(images, self.maps).T, len(self.components)
        distances, is_rough = self.from_products(host(products).astype(np.float64), squares)
        if len(rows := np.flatnonzero(is_rough)):
            rest = images[rows] - products[rows, :count] @ like(images, self.components)
            distances[rows, 1] = np.sqrt(row_squares(rest))
        return distances

    def from_products(self, products: Array, squares: Array) -> tuple[Array, Array]:
        """The distances from products with `maps`, and where float32 leaves the orthogonal one no digits."""
        scores, sketch = np.hsplit(products, [len(self.components)])
        rest = squares - _squares(scores)
        roughness, flatness = _probed(sketch, self.blank.astype(products.dtype))
        # No image is flatter than a blank, which should not seem as far out as a wild one.
        flatness = np.minimum(flatness, 100 * self.usual[3])
        sizes = np.sqrt([_squares(scores / self.deviations.astype(products.dtype)), np.maximum(rest, 0)])
        return np.array([*sizes, roughness, flatness]).T, rest < 1e-4 * squares

    def outlyingness(self, distances: Array) -> Array:
        """The largest distance, in robust deviations above the usual."""
        return (((distances / self.usual) ** POWER - 1) / self.spread).max(axis=1, initial=0)

    def is_far(self, distances: Array) -> Array:
        """Whether each image was beyond the cutoff before the domain grew."""
        return replace(self, spread=self.first_spread).outlyingness(distances) > CUTOFF

    def scale_ratio(self, distances: Array) -> Array:
        """How many times too far out each image lies, and one for those within the cutoff."""
        return (distances / self.usual / (1 + CUTOFF * self.spread) ** (1 / POWER)).max(axis=1, initial=1)

    def including(self, distances: Array) -> Domain:
        """The domain with a deviation to spare beyond all but a hundredth of these images."""
        farthest = np.quantile(distances / self.usual, 0.99, axis=0, method="lower") ** POWER - 1
        return replace(self, spread=np.maximum(self.spread, farthest / (CUTOFF - 1)))

    @cached_property
    def maps(self) -> Array:
        return np.vstack([self.components, self.probes])


def _squares(rows: Array) -> Array:
    """For short rows, in either layout."""
    return np.einsum("ij,ij->i", rows, rows)


def _probed(sketch: Array, blank: Array) -> tuple[Array, Array]:
    return np.sqrt(_squares(sketch)), 1 / np.maximum(np.sqrt(_squares(sketch - blank)), TINY)


def _principal(gram: Array, count: int) -> tuple[Array, Array]:
    """The mixtures of images that are the leading components, and the deviations of their scores."""
    values, vectors = np.linalg.eigh(gram)
    kept = np.flatnonzero(values > 1e-11 * values.max(initial=0))[::-1][:count]
    return vectors[:, kept] / np.sqrt(values[kept]), np.sqrt(values[kept] / max(len(gram), 1))
