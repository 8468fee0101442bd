"""Draft reports for chest X-rays, with the evidence for each sentence.

>>> import ratchet_trt
>>> report = ratchet_trt.load().generate("chest.dcm")
>>> report.text
"""

from .api.loading import load
from .api.model import Model, Stream
from .errors import BackendError, ImageError, ModelError, NotChestError, RatchetError
from .evidence.views import View
from .images import read_image
from .report import Observation, Report, ReportWarning, Sentence

__version__ = "0.1.0"
__all__ = [
    "BackendError",
    "ImageError",
    "Model",
    "ModelError",
    "NotChestError",
    "Observation",
    "RatchetError",
    "Report",
    "ReportWarning",
    "Sentence",
    "Stream",
    "View",
    "load",
    "read_image",
]
