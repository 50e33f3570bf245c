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


def described(error: OSError | MemoryError) -> str:
    """The system's own errors are the machine's trouble, which needs no traceback."""
    if isinstance(error, MemoryError):
        return "this machine is in the way: it is out of memory"
    place = f": {error.filename}" if error.filename else ""
    return f"this machine is in the way: {error.strerror or error}{place}"
