"""Where notices to people go: mail, chat or a pager, through Apprise."""

import logging
from hashlib import sha256
from typing import Any, NamedTuple

from streamcs.errors import InputError

logging.getLogger("apprise").setLevel(logging.CRITICAL)  # its lines may hold a URL, and so a secret


class Notice(NamedTuple):
    title: str
    text: str


class Channel:
    """One of the URLs in `notify`."""

    def __init__(self, service: Any) -> None:
        self.name = str(service.service_name)
        self.fingerprint = sha256(service.url().encode()).hexdigest()[:16]
        self._service = service

    def send(self, notice: Notice) -> bool:
        """Returns whether it was taken. A payer's text must not call up a whole chat, as @everyone would."""
        from apprise import Apprise, NotifyFormat

        title, text = (part.replace("@", "\N{FULLWIDTH COMMERCIAL AT}") for part in notice)
        return bool(Apprise(self._service).notify(text, title, body_format=NotifyFormat.TEXT))


def channels_in(urls: str) -> list[Channel]:
    try:
        from apprise import Apprise
    except ImportError:
        raise InputError(
            "Notices need their extra. Install it with: pip install '.[console,notify]'"
        ) from None
    services = Apprise()
    if not services.add(urls):
        raise InputError("notify has a URL that Apprise cannot use.")
    return [Channel(service) for service in services]
