"""How long work tells its caller what is going on. The library itself never prints."""

import logging

_log = logging.getLogger("streamcs")


class Progress:
    """Sends notes and warnings to the `streamcs` logger. The command line overrides it."""

    def note(self, message: str) -> None:
        _log.info(message)

    def warn(self, message: str) -> None:
        _log.warning(message)

    def advance(self, task: str, done: int, total: int) -> None:
        _log.debug("%s: %d of %d", task, done, total)
