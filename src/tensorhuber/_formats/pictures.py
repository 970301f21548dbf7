"""PNG and JPEG. They hold no floats, so maps go out as TIFF."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps

from tensorhuber._extras import needed
from tensorhuber._formats.image import Geometry, Image


def read(path: Path) -> Image:
    # Opening reads only the header, and refuses an absurd size.
    with PIL.Image.open(path, formats=("PNG", "JPEG")) as picture:
        if picture.format == "PNG":  # Pillow would cut 16-bit colour to 8 bits, and give a palette's indices.
            values = needed("imagecodecs", "io", "Reading PNG").png_decode(path.read_bytes())
        else:
            values = np.asarray(PIL.ImageOps.exif_transpose(picture))
    axes = [(name, None) for name in ("row", "column", "band")[: values.ndim]]
    return Image(values, Geometry(".tif", list(axes), {"bit depth": 8 * values.itemsize}))
