"""Errors that a user can cause and correct. Any other exception is a defect, and keeps its traceback."""


class AdaptiveLidarError(ValueError):
    """The base class. Each message names the cause and the next step."""


class ConfigurationError(AdaptiveLidarError):
    """A setting, option, parameter, or a combination of them, is invalid."""


class InputError(AdaptiveLidarError):
    """An array, message, file or recording is malformed, inconsistent or past a size limit."""


class ModelError(AdaptiveLidarError):
    """A model directory, its backbone or the requested device is unavailable or corrupt."""


class TransformError(AdaptiveLidarError):
    """No transform connects two frames at the requested time."""
