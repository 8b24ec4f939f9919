"""Each currency's minor unit, from ISO 4217."""

from collections.abc import Iterable

from iso4217 import Currency

from streamcs.errors import listed

# By letters, and by number with or without its leading zeros.
DECIMALS = {
    name: one.exponent
    for one in Currency
    for name in (one.code, str(one.number), f"{one.number:03}")
    if one.exponent is not None
}


def misfits(codes: Iterable[str], minor_units: int | str) -> list[str]:
    """A warning, if one number of decimals is set for currencies that do not all have it."""
    odd = sorted(code for code in codes if DECIMALS.get(code, minor_units) != minor_units)
    if not odd or minor_units in (0, "currency"):
        return []
    return [
        f"minor_units is {minor_units}, which is not the number of decimals in {listed(odd)}. "
        "To use each currency's own, set it to 'currency' (--minor-units currency)."
    ]
