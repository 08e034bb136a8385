"""The error that the command reports without a traceback."""


class UserError(ValueError):
    """The file or the settings cannot be used; the message names the cause and, if any, the fix."""


class DivergenceError(UserError):
    """A loss or a forecast is not finite."""
