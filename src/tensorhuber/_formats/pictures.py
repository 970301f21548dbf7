"""PNG and JPEG. They hold no floats, so maps go out as TIFF."""

from pathlib import Path

import numpy as np
import PIL.Image

from tensorhuber._extras import needed
from tensorhuber._formats.image import ORIENTATION, Geometry, Image, depth_of, upright


def read(path: Path) -> Image:
    # Opening reads only the header, and refuses an absurd size.
    with PIL.Image.open(path, formats=("PNG", "JPEG")) as picture:
        if picture.format == "PNG":  # Pillow would cut 16-bit colour to 8 bits, and give a palette's indices.
            data = path.read_bytes()
            values = needed("imagecodecs", "io", "Reading PNG").png_decode(data)
            # To look for EXIF, Pillow decodes the picture again.
            exif = picture.getexif() if b"eXIf" in data or b"type exif" in data else {}
        else:
            values, exif = np.asarray(picture), picture.getexif()
    axes = [(name, None) for name in ("row", "column", "band")[: values.ndim]]
    return Image(
        upright(values, exif.get(ORIENTATION, 1)), Geometry(".tif", list(axes), depth_of(values.dtype))
    )
