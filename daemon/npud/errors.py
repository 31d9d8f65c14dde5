"""The error that reaches the user as one line, with no traceback."""


class UserError(Exception):
    """Its message names the thing, the cause and the remedy."""

    status = 1


class UsageError(UserError):
    """The command line is wrong."""

    status = 2
