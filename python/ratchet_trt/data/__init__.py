"""Reads collections of studies, without PyTorch."""

from .collection import read_collection
from .study import Collection, DataError, Image, Mark, Split, Study, View

__all__ = ["Collection", "DataError", "Image", "Mark", "Split", "Study", "View", "read_collection"]
