"""The exceptions that featcache raises. Each is also the matching built-in, and leaves its object usable."""

import builtins


class Error(Exception):
    """The base of them all."""


class IndexError(Error, builtins.IndexError):
    """An id outside its table or graph, or a key that is missing."""


class ValueError(Error, builtins.ValueError):
    """An argument of the wrong shape, dtype or value."""


class PlacementError(ValueError):
    """Data or a stream that lies where the operation cannot use it."""


class IoError(Error, OSError):
    """A file that is missing, damaged or unreadable."""


class MemoryError(Error, builtins.MemoryError):
    """Host, pinned or device memory ran out."""


class DeviceError(Error, RuntimeError):
    """A GPU, or its driver, that is absent or does not work."""
