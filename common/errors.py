"""The errors that cross module boundaries."""


class BadInput(Exception):
    """Something a user gave us is wrong. The message names the cause; a command exits with status 2."""


class Unavailable(Exception):
    """A service we depend on did not do what we asked. A command exits with status 1."""

    def __init__(self, message: str, *, permanent: bool = False) -> None:
        super().__init__(message)
        self.permanent = permanent
        """Whether asking again is pointless until a person changes something."""
