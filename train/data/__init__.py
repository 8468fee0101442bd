"""What a network learns from: a collection of studies, as text, tokens and varied images."""

from ...data import Collection, DataError, Study, read_collection

__all__ = ["Collection", "DataError", "Study", "read_collection"]
