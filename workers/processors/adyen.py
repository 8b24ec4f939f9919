"""Adyen's standard webhooks: chargebacks, and issuers' notifications of fraud."""

import hmac
from base64 import b64encode
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from streamcs.columns.units import EPOCH, micros
from streamcs.errors import InputError

from .events import Brand, EventKind, NotSigned, ProcessorEvent, brand_named, usable_ids

_CHARGEBACKS = ("NOTIFICATION_OF_CHARGEBACK", "CHARGEBACK")
_VISAS_FRAUD_CODES = "10."
_MASTERCARDS_FRAUD_CODES = ("4837", "4840", "4863", "4870", "4871")
_WRONG_SIGNATURE = "The signature is missing or wrong."


class _Amount(msgspec.Struct):
    value: int | str = ""
    currency: str = ""


class _Item(msgspec.Struct, rename="camel"):
    event_code: str = ""
    event_date: str = ""
    success: str = ""
    psp_reference: str = ""
    original_reference: str = ""
    merchant_account_code: str = ""
    merchant_reference: str = ""
    payment_method: str = ""
    amount: _Amount = msgspec.field(default_factory=_Amount)
    additional_data: dict[str, Any] = {}


class _Wrapper(msgspec.Struct, rename="pascal"):
    notification_request_item: _Item


class _Notification(msgspec.Struct, rename="camel"):
    notification_items: list[_Wrapper]
    live: str | bool = "true"


class Adyen:
    """A `Processor`. Its signature leaves out the time and the reason, which basic authentication covers."""

    name = "adyen"

    def __init__(self, hmac_key: str, user_and_password: str | None) -> None:
        try:
            self._key = bytes.fromhex(hmac_key)
        except ValueError:
            raise InputError("adyen_hmac_key is not hexadecimal. Copy it as Adyen shows it.") from None
        self._authorization = user_and_password and b"Basic " + b64encode(user_and_password.encode())

    def events_in(self, headers: Mapping[str, str], body: bytes, now: int) -> list[ProcessorEvent]:
        given = headers.get("Authorization", "").encode()
        if self._authorization and not hmac.compare_digest(given, self._authorization):
            raise NotSigned("The user or the password is missing or wrong.")
        try:
            notification = msgspec.json.decode(body, type=_Notification)
        except (ValueError, RecursionError):  # the signatures are inside it
            raise NotSigned(_WRONG_SIGNATURE) from None
        items = [wrapper.notification_request_item for wrapper in notification.notification_items]
        if not items or not all(map(self._is_signed, items)):
            raise NotSigned(_WRONG_SIGNATURE)
        return [
            ProcessorEvent(
                processor=self.name,
                kind=kind,
                reference=item.psp_reference,
                payment_ids=usable_ids(
                    [item.original_reference or item.psp_reference, item.merchant_reference]
                ),
                at=_time_of(item) or now,
                brand=_brand_of(item),
                is_test=notification.live in ("false", False),
            )
            for item in items
            if (kind := _kind_of(item))
        ]

    def _is_signed(self, item: _Item) -> bool:
        references = (item.psp_reference, item.original_reference)
        merchant = (item.merchant_account_code, item.merchant_reference)
        money = (str(item.amount.value), item.amount.currency)
        signed = ":".join([*references, *merchant, *money, item.event_code, item.success])
        expected = b64encode(hmac.digest(self._key, signed.encode(), "sha256"))
        return hmac.compare_digest(str(item.additional_data.get("hmacSignature")).encode(), expected)


def _kind_of(item: _Item) -> EventKind | None:
    if item.success == "false":
        return None
    if item.event_code == "NOTIFICATION_OF_FRAUD":
        return EventKind.FRAUD_REPORT
    if item.event_code not in _CHARGEBACKS:
        return None
    code = str(item.additional_data.get("chargebackReasonCode", "")).strip()
    is_fraud = code.startswith(_VISAS_FRAUD_CODES) or code in _MASTERCARDS_FRAUD_CODES
    return EventKind.FRAUD_DISPUTE if is_fraud else EventKind.OTHER_DISPUTE


def _brand_of(item: _Item) -> Brand:
    return brand_named(str(item.additional_data.get("chargebackSchemeCode") or item.payment_method))


def _time_of(item: _Item) -> int | None:
    try:
        time = datetime.fromisoformat(item.event_date)
    except ValueError:
        return None
    return micros(time.replace(tzinfo=time.tzinfo or UTC) - EPOCH)
