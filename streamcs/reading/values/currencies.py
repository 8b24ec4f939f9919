"""How many decimals each currency has: by ISO 4217, and by the processors that depart from it."""

from collections.abc import Iterable, Mapping

from iso4217 import Currency

from streamcs.errors import listed

# The `iso4217` package has only the current currencies, and a history may be in one that has been withdrawn.
_WITHDRAWN = (
    ("ANG", 532, 2),
    ("BGN", 975, 2),
    ("BYR", 974, 0),
    ("CUC", 931, 2),
    ("EEK", 233, 2),
    ("HRK", 191, 2),
    ("LTL", 440, 2),
    ("LVL", 428, 2),
    ("MRO", 478, 2),
    ("SLL", 694, 2),
    ("STD", 678, 2),
    ("VEF", 937, 2),
    ("ZMK", 894, 2),
    ("ZWL", 932, 2),
)


def _decimals(departures: Mapping[str, int]) -> dict[str, int]:
    """The decimals of each currency, by its letters and by its number, with or without leading zeros."""
    current = [(currency.code, currency.number, currency.exponent) for currency in Currency]
    decimals = {}
    for code, number, iso_decimals in (*_WITHDRAWN, *current):
        if iso_decimals is not None:
            for name in (code, str(number), f"{number:03}"):
                decimals[name] = departures.get(code, iso_decimals)
    return decimals


ISO_DECIMALS = _decimals({})
# For each word that the `minor_units` setting takes.
DECIMALS = {
    "currency": ISO_DECIMALS,
    "stripe": _decimals({"ISK": 2, "MGA": 0, "UGX": 2}),
    "adyen": _decimals({"CLP": 2, "CVE": 0, "IDR": 0, "ISK": 2}),
}


def disputed_currencies(codes: Iterable[str]) -> list[str]:
    """Those of these currencies for which ISO and the processors do not all use the same minor unit."""
    return sorted(code for code in codes if len({table.get(code) for table in DECIMALS.values()}) > 1)


def misfits(codes: Iterable[str], minor_units: int | str) -> list[str]:
    """A warning, if the `minor_units` setting may be wrong for some of these currencies."""
    advice = (
        "Set minor_units to the processor that sent the amounts, 'stripe' or 'adyen', "
        "or to 'currency' for the units of ISO 4217 (--minor-units)."
    )
    if minor_units == "currency":
        disputed = disputed_currencies(codes)
        if disputed:
            return [f"Some processors depart from ISO's minor unit for {listed(disputed)}. {advice}"]
    elif isinstance(minor_units, int) and minor_units > 0:
        odd = sorted(code for code in codes if ISO_DECIMALS.get(code, minor_units) != minor_units)
        if odd:
            return [f"minor_units is {minor_units}, and ISO has another number for {listed(odd)}. {advice}"]
    return []
