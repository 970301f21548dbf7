"""A brain-age study from NIfTI files and a table. The scans are simulated: one region thins with age.

Run it in an empty folder. It needs the `io` extra.
"""

import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

rng = np.random.default_rng(0)
x, y, z = np.mgrid[-1:1:20j, -1:1:24j, -1:1:18j]
brain = x**2 + y**2 + z**2 < 0.9
region = (x - 0.4) ** 2 + (y + 0.2) ** 2 + z**2 < 0.1
affine = np.array([[8, 0, 0, -76], [0, 8, 0, -92], [0, 0, 8, -68], [0, 0, 0, 1]])

people = pd.DataFrame({"participant_id": [f"sub-{number:03}" for number in range(120)]})
people["age"], people["sex"] = rng.uniform(20, 80, 120).round(1), rng.choice(["F", "M"], 120)
people["family"] = np.arange(120) // 2
Path("scans").mkdir(exist_ok=True)
for name, age in zip(people["participant_id"], people["age"]):
    scan = brain * (100 + 20 * gaussian_filter(rng.normal(size=brain.shape), 1) - 0.1 * age * region)
    nibabel.Nifti1Image(scan.astype(np.float32), affine).to_filename(f"scans/{name}_T1w.nii.gz")
nibabel.Nifti1Image(brain.astype(np.uint8), affine).to_filename("brain.nii.gz")
people.loc[7, "age"] *= 10  # A slip of the keyboard, which the report will point out.
people.to_csv("participants.tsv", sep="\t", index=False)

for command in (
    "fit scans --table participants.tsv --response age --covariates sex --groups family"
    " --mask brain.nii.gz --out results --overwrite",
    "predict results/model.npz scans --table participants.tsv --out predictions.csv --overwrite",
):
    subprocess.run([sys.executable, "-m", "tensorhuber", *command.split()], check=True)

samples = pd.read_csv("results/samples.csv")
print(samples[samples["verdict"] != "ok"][["id", "observed", "prediction", "verdict"]])
