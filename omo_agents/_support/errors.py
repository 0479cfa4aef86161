"""The errors that a user can act on. The command prints each as one line."""


class OmoError(Exception):
    """The base class of this library's errors.

    Attributes:
        exit_status: The status with which the command exits.
    """

    exit_status = 2


class InputError(OmoError, ValueError):
    """A file, name or argument is invalid. The message names it and the fix."""


class NoSolutionError(InputError):
    """The game has no feasible point, or no equilibrium."""


class AccuracyError(OmoError):
    """A solver stopped before it reached the requested accuracy.

    Args:
        message: The requested and the attained accuracy.
        best: The most accurate result that the solver found. It is also an attribute.
    """

    exit_status = 1

    def __init__(self, message: str, best: object = None) -> None:
        super().__init__(message)
        self.best = best


class SensitivityError(OmoError):
    """A derivative was requested where an equilibrium is not unique or not differentiable."""


class PlayError(OmoError):
    """A run cannot continue: feedback was not finite, or a learner raised an exception."""


class ClusterError(OmoError):
    """Ray is unreachable, or cannot host the run."""
