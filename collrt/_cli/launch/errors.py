"""The launcher's own failures, and the exit statuses that it shares with `timeout` and the shell."""

BAD_USAGE = 2
TIMED_OUT = 124
LAUNCHER_FAILED = 125
CANNOT_RUN = 126
NOT_FOUND = 127


class LaunchError(Exception):
    """Something that keeps the job from starting; the message is for the user."""

    def __init__(self, message: str, status: int = LAUNCHER_FAILED) -> None:
        super().__init__(message)
        self.status = status


def shell_status(returncode: int) -> int:
    """The exit status that a shell reports; `returncode` is negative for a signal."""
    return returncode if returncode >= 0 else 128 - returncode
