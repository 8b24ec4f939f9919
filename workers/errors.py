"""The ways in which a worker or a command can fail."""


class Failure(Exception):
    """Trying again will not help until someone acts. The command ends with this message and status 1."""


class Unreachable(Failure):
    """No broker answered. A worker that has already run tries again."""


class Gap(Failure):
    """Records or offsets that the worker needs are gone."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what}. To carry on without what is lost, start once with --on-gap continue.")


class Damaged(Exception):
    """A local file cannot be trusted. It is only a cache, so the worker goes back to its last commit."""


class Stopped(Exception):
    """A wait was cut short, because the worker was asked to stop."""
