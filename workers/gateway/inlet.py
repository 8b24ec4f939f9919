"""Turns a processor's request into what is stored of it: its events, and the labels that they give."""

import logging
from collections.abc import Mapping

import msgspec

from ..processors.events import NotSigned, Processor
from ..timing import Every, wall_time
from .pending_requests import PendingRequest, RefusedRequest, RequestKind

_log = logging.getLogger(__name__)


class Inlet:
    """One processor's route."""

    def __init__(self, processor: Processor, id_field: str, *, learns_from_tests: bool) -> None:
        self.path = f"/v1/{processor.name}"
        self._processor = processor
        self._id_field = id_field
        self._learns_from_tests = learns_from_tests
        self._time_to_warn = Every(60)

    def requests_for(self, headers: Mapping[str, str], body: bytes) -> list[PendingRequest]:
        now = wall_time()
        try:
            events = self._processor.events_in(headers, body, now)
        except NotSigned as refusal:
            if self._time_to_warn():
                _log.warning("Refused a request to %s. %s", self.path, refusal)
            raise RefusedRequest(401, str(refusal)) from None
        except msgspec.DecodeError as error:
            raise RefusedRequest(422, f"That is no event: {error}") from None

        requests = []
        for event in events:
            is_test = event.is_test and not self._learns_from_tests
            event = msgspec.structs.replace(event, at=min(max(event.at, 0), now), is_test=is_test)
            requests.append(PendingRequest(event.packed, RequestKind.PROCESSOR_EVENT))
            requests += [PendingRequest(label, RequestKind.LABEL) for label in event.labels(self._id_field)]
        return requests
