"""Reads collections of studies, without PyTorch."""

from .collection import read_collection
from .study import Collection, DataError, Image, Split, Study, View

__all__ = ["Collection", "DataError", "Image", "Split", "Study", "View", "read_collection"]
