"""Derives the fields that help any online shop, from whichever emails and addresses its payments have."""

import re
from dataclasses import replace
from typing import NamedTuple

from streamcs.reading.canonical import places
from streamcs.reading.inference.feature_kinds import words_of
from streamcs.reading.inference.sample import Sample
from streamcs.schema import plain
from streamcs.settings import Settings

_DELIVERY = re.compile(r"ship|deliver|recipient|destination")
_BILLING = re.compile(r"bill|invoice")
_WORDS_OF_ANY_ADDRESS = {"address", "addr", "line", "street", "1"}
# The other columns of one address, by what their names have beside those words.
_FURTHER_COLUMNS = ("2|apt|apartment|flat|unit", "zip|zipcode|postcode|postalcode|postal|plz")


class Usual(NamedTuple):
    """The settings with the new fields, and the field of the address that goods go to, if there is one."""

    settings: Settings
    delivery_address: str | None


def with_usual_fields(sample: Sample, settings: Settings) -> Usual:
    """The settings have their kinds. A field that they name already, if only to ignore it, stays as it is."""
    kinds = dict(settings.kinds or {})
    derived = dict(settings.derived or {})
    numbers: list[str] = []
    categories: list[str] = []

    def of_kind(kind: str, role: re.Pattern[str] = re.compile("")) -> list[str]:
        names = (name for name in kinds if kinds[name] == kind and name in sample.fields)
        return [name for name in names if role.search(plain(name))]

    for name in of_kind("email"):
        categories.append(f"{name}:domain")
        numbers += [f"{name}:throwaway", f"{name}:respelling"]
    for name in of_kind("ip"):
        categories += [f"{name}:{part}" for part in ("network", *(places.PARTS if settings.geoip else ()))]

    def in_full(street: str, role: str) -> str:
        further = _further_columns(street, sample)
        if not further:
            return street
        name = f"full_{role}_address"
        derived.setdefault(name, f"join({', '.join(map(_in_an_expression, [street, *further]))})")
        kinds.setdefault(name, "address")
        return name

    def compare(name: str, one: str, other: str) -> None:
        derived.setdefault(name, f"{_in_an_expression(one)} != {_in_an_expression(other)}")
        numbers.append(name)

    billing = next(iter(of_kind("address", _BILLING)), None)
    others = (name for name in (*of_kind("address", _DELIVERY), *of_kind("address")) if name != billing)
    shipping = next(others, None)
    if billing and shipping:
        if len(_further_columns(billing, sample)) == len(_further_columns(shipping, sample)):
            compare("ships_elsewhere", in_full(billing, "billing"), in_full(shipping, "delivery"))
        else:
            compare("ships_elsewhere", billing, shipping)
    for kind, name in (("country", "ships_abroad"), ("name", "ships_to_another")):
        if len(pair := of_kind(kind, _BILLING) + of_kind(kind, _DELIVERY)) == 2:
            compare(name, *pair)
    delivery_address = None
    if shipping and _is_where_goods_go(shipping, sample):
        delivery_address = in_full(shipping, "delivery")

    taken = {*sample.fields, *settings.ignore, *settings.numbers, *settings.categories}
    settings = replace(
        settings,
        kinds=kinds,
        derived={name: text for name, text in derived.items() if name not in sample.fields},
        numbers=(*settings.numbers, *(name for name in numbers if name not in taken)),
        categories=(*settings.categories, *(name for name in categories if name not in taken)),
    )
    return Usual(settings, delivery_address)


def _is_where_goods_go(street: str, sample: Sample) -> bool:
    """A bank's column of its cardholders' homes is just called `street` or `address`, and has no order's."""
    has_emails = any(re.search("mail", plain(name)) for name in sample.fields)
    return bool(_DELIVERY.search(plain(street))) or has_emails


def _further_columns(street: str, sample: Sample) -> list[str]:
    """The second line and the postcode that go with a street, such as `Shipping Zip`."""

    def stem(name: str) -> str:
        return "".join(word for word in words_of(name) if word not in _WORDS_OF_ANY_ADDRESS)

    found = []
    for ending in _FURTHER_COLUMNS:
        pattern = f"{re.escape(stem(street))}({ending})"
        found += [name for name in sorted(sample.fields) if re.fullmatch(pattern, stem(name))][:1]
    return found


def _in_an_expression(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z]\w{7,}|[A-Za-z]\w*[_.][\w.]+", name) else f"`{name}`"
