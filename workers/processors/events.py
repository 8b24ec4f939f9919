"""What a processor has said of a payment, in words that are the same for every processor."""

from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import Protocol

import msgspec
import pyarrow as pa

from streamcs import limits
from streamcs.columns.units import iso
from streamcs.errors import FormatError
from streamcs.intake.label_fields import PROCESSOR_FRAUD_AT
from streamcs.reading.values.text import as_key, is_blank

VERSION = 1


class EventKind(StrEnum):
    FRAUD_REPORT = "fraud_report"  # by the issuer
    FRAUD_DISPUTE = "fraud_dispute"
    FRAUD_INQUIRY = "fraud_inquiry"  # the cardholder's claim, which is not yet a dispute
    FRAUD_REFUND = "fraud_refund"
    OTHER_DISPUTE = "other_dispute"


class Brand(StrEnum):
    UNKNOWN = ""
    VISA = "visa"
    MASTERCARD = "mastercard"
    OTHER = "other"


_BRAND_WORDS = {
    Brand.VISA: ("visa", "electron", "vpay"),
    Brand.MASTERCARD: ("mastercard", "master card", "mc", "maestro"),
}


class ProcessorEvent(msgspec.Struct, kw_only=True, frozen=True):
    """It holds ids and no personal data. Nothing takes one back, so events may come in any order."""

    version: int = VERSION
    processor: str
    kind: EventKind
    reference: str  # the processor's id of the dispute, the report or the refund
    payment_ids: tuple[str, ...]  # the shop may know its payment by any of them
    at: int
    brand: Brand = Brand.UNKNOWN
    is_test: bool = False

    @classmethod
    def unpack(cls, data: bytes) -> "ProcessorEvent":
        try:
            event = msgspec.json.decode(data, type=cls)
        except msgspec.DecodeError:
            raise FormatError("A processor's event is damaged.") from None
        if event.version > VERSION:
            raise FormatError("A processor's event is from a newer release. Upgrade streamcs.")
        return event

    @property
    def packed(self) -> bytes:
        return msgspec.json.encode(self)

    def labels(self, id_field: str) -> Iterator[bytes]:
        """Records for the labels topic: one for each id, of which those that name no payment lapse."""
        if self.kind != EventKind.OTHER_DISPUTE and not self.is_test:
            for id in self.payment_ids:
                yield msgspec.json.encode({id_field: id, PROCESSOR_FRAUD_AT: iso(self.at)})


class NotSigned(Exception):
    """The request's signature is missing, wrong or stale."""


class Processor(Protocol):
    name: str  # its route is /v1/NAME

    def events_in(self, headers: Mapping[str, str], body: bytes, now: int) -> list[ProcessorEvent]:
        """Check the signature, and then read the events that matter. It may raise `msgspec.DecodeError`."""


def brand_named(word: str | None) -> Brand:
    """A processor may add to a brand's name.

    >>> [brand_named(word).name for word in ("visadebit", "mc_applepay", "amex", None)]
    ['VISA', 'MASTERCARD', 'OTHER', 'UNKNOWN']
    """
    if not word or word == "unknown":
        return Brand.UNKNOWN
    return next(
        (brand for brand, words in _BRAND_WORDS.items() if word.lower().startswith(words)), Brand.OTHER
    )


def usable_ids(candidates: Iterable[object]) -> tuple[str, ...]:
    """Those that a payment could have. The intake would refuse a label for any other."""
    texts = [one for one in candidates if isinstance(one, str) and len(one.encode()) <= limits.ID_BYTES]
    ids = pa.array(list(dict.fromkeys(texts)), pa.string())
    return tuple(ids.filter(~is_blank(as_key(ids))).to_pylist())
