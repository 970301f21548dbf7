"""A crop map of Indian Pines from a scene and a raster of labels, through the command.

The scene is by Baumgardner, Biehl & Landgrebe (Purdue University, doi:10.4231/R7RX991C, CC BY 3.0), and comes
with TensorLy. Its place here is only roughly right. Run this in an empty folder. It needs the `all` extra.
"""

import subprocess
import sys

import numpy as np
import rasterio
from scipy.ndimage import maximum_filter
from tensorly.datasets import load_indian_pines

pines = load_indian_pines()
# Every second band keeps the example quick.
cube, cover = np.moveaxis(np.asarray(pines.tensor, np.uint16)[..., ::2], -1, 0), np.uint8(pines.ticks[0])
cover[~np.isin(cover, [2, 3, 5, 6, 8, 10, 11, 12, 14])] = 0
# Only alternate blocks are labelled, so that the others can test the map.
is_surveyed = (np.indices(cover.shape) // 18).sum(axis=0) % 2 == 0

place = {"crs": "EPSG:32616", "transform": rasterio.Affine(20, 0, 499_000, 0, -20, 4_484_000)}
for name, bands in (("scene.tif", cube), ("crop.tif", (cover * is_surveyed)[None])):
    with rasterio.open(
        name, "w", height=145, width=145, count=len(bands), dtype=bands.dtype, **place
    ) as file:
        file.write(bands)

for command in (
    "fit scene.tif --labels crop.tif --window 5 --max-pixels 600 --nonlinear --cv 3 --out results "
    "--overwrite",
    "predict results/model.npz scene.tif --out map.tif --overwrite",
):
    subprocess.run([sys.executable, "-m", "tensorhuber", *command.split()], check=True)

with rasterio.open("map.tif") as file:
    is_far = (cover > 0) & ~maximum_filter(is_surveyed, 5)
    accuracy = np.mean((file.read(1) == cover)[is_far])
print(f"Accuracy more than two pixels from any labelled block: {accuracy:.2f}")
