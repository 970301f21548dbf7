"""Soybean or corn, from 5×5 patches of 200 bands, tested on fields that the model has not seen.

The Indian Pines scene is by Baumgardner, Biehl & Landgrebe (Purdue University, doi:10.4231/R7RX991C,
CC BY 3.0), and comes with TensorLy.
"""

import numpy as np
from scipy.ndimage import label, minimum_filter
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from tensorly.datasets import load_indian_pines

from tensorhuber import Samples, TensorClassifier

scene = load_indian_pines()
cube, (cover, wavelengths) = np.asarray(scene.tensor, np.float32), scene.ticks
CROPS = {2: "corn", 3: "corn", 4: "corn", 10: "soybean", 11: "soybean", 12: "soybean"}

patches, crops, fields = [], [], []
for code, crop in CROPS.items():
    # A field is a connected region of one kind, and a patch lies wholly inside it.
    regions, inside = label(cover == code)[0], minimum_filter(cover == code, 5, mode="constant")
    for row, column in 2 * np.argwhere(inside[::2, ::2]):
        patches.append(cube[row - 2 : row + 3, column - 2 : column + 3])
        crops.append(crop)
        fields.append(f"{code}-{regions[row, column]}")

# Patches of one field are near copies, so every fold, inner or outer, holds out whole fields.
data = Samples(np.array(patches), groups=fields, axes={"row": None, "column": None, "nm": wavelengths})
crops, aucs = np.array(crops), []
for train, test in StratifiedGroupKFold(5).split(crops, crops, fields):
    model = TensorClassifier().fit(data[train], crops[train])
    aucs.append(roc_auc_score(crops[test], model.decision_function(data[test])))
print(f"{len(crops)} patches of {len(set(fields))} fields: AUC {np.mean(aucs):.2f} on new fields")
