"""Errors that end a command with one line and a fixed exit status."""


class CommandError(Exception):
    """A reason to stop that the user can act on without a traceback."""

    exit_status: int


class BadInput(CommandError):
    """What the user gave cannot be used."""

    exit_status = 2


class CouldNotTell(CommandError):
    """This machine lacks something that the command needs."""

    exit_status = 3
