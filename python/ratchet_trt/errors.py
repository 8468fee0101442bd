"""What can go wrong, by whose fault it is. A bad option is a plain ValueError."""


class RatchetError(Exception):
    """The base of this package's errors."""


class ImageError(RatchetError):
    """An input is not an image that a report can be written for."""


class NotChestError(ImageError):
    """A study holds no chest radiograph. `strict=False` reads it all the same."""


class ModelError(RatchetError):
    """A model file or a checkpoint is missing, damaged or not supported."""


class BackendError(RatchetError):
    """The hardware or its software cannot do what was asked."""
