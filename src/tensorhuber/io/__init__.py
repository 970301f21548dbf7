"""Files in and out: images, tables and studies."""

from tensorhuber._formats.files import read_image
from tensorhuber.io.study import Study, read_study
from tensorhuber.io.tables import Table, read_table

__all__ = ["Study", "Table", "read_image", "read_study", "read_table"]
