"""Files in and out: images, tables, studies and scenes."""

from tensorhuber._formats.files import read_image
from tensorhuber.io.mapping import predict_scene
from tensorhuber.io.scenes import read_scene
from tensorhuber.io.study import Study, read_study
from tensorhuber.io.tables import Table, read_table

__all__ = ["Study", "Table", "predict_scene", "read_image", "read_scene", "read_study", "read_table"]
