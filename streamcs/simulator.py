"""Seeded, simulated card payments, for trying streamcs without data of one's own.

Four kinds of fraud hide among them: stolen card numbers spent online, card testing, compromised
merchants, and account takeover. At the shift, takeovers replace most stolen numbers. If asked, it adds
IP addresses, and attacks in which one address tests many cards and then spends on some of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, HOUR, MINUTE, SECOND

START = int(pd.Timestamp("2020-01-06").value // 1000)
MEDIAN_REPORT = 14 * DAY
REPORT_SPREAD = 0.8
# The settings that describe its records.
COLUMNS: dict[str, Any] = {
    "id": "id",
    "time": "time",
    "amount": "amount",
    "label": "is_fraud",
    "entity": ("card", "merchant"),
    "numbers": ("distance_km",),
    "categories": ("category", "channel"),
    "ignore": ("card", "merchant"),
    "pass_through": ("card", "merchant"),
}
# Each category's share of merchants, and its median amount.
_CATEGORIES = {
    "groceries": (0.26, 38),
    "restaurants": (0.2, 29),
    "fuel": (0.12, 48),
    "clothing": (0.12, 72),
    "digital": (0.1, 12),
    "electronics": (0.07, 210),
    "travel": (0.05, 340),
    "gift cards": (0.04, 70),
    "jewellery": (0.04, 260),
}
_NAMES = np.array(list(_CATEGORIES))
_SHARES, _MEDIANS = np.array(list(_CATEGORIES.values())).T
_CHANNELS = np.array(["chip", "online", "wallet"])
_CHIP, _ONLINE, _WALLET = range(3)
_DAYS_BETWEEN_ATTACKS = 30


@dataclass(frozen=True)
class _Payments(Columns):
    """Some of one day's payments. Cards, merchants and channels go by their numbers."""

    time: Array  # since midnight
    card: Array
    merchant: Array
    amount: Array
    channel: Array
    distance: Array
    fraud: Array


def simulate(
    days: int = 60, per_day: int = 2_000, seed: int = 0, *, card_testing: bool = False
) -> pd.DataFrame:
    """About `days × per_day` simulated payments in time order. The fraudsters change tactics half-way.

    With `card_testing` there is an `ip` column, and after the change an attack comes every 30 days.
    """
    return pd.concat(simulate_days(days, per_day, seed, days // 2, card_testing), ignore_index=True)


def report_delays(rows: int, median: int, random: np.random.Generator) -> Array:
    """As chargebacks come. If half take two weeks, a sixth take over a month, and a few over three."""
    return (median * random.lognormal(0, REPORT_SPREAD, rows)).astype(np.int64)


def chargebacks(payments: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """The frauds' ids, each with the time of its report."""
    frauds = payments[payments["is_fraud"] == 1]
    delays = report_delays(len(frauds), MEDIAN_REPORT, np.random.default_rng(seed))
    reported_at = frauds["time"] + delays.astype("timedelta64[us]")
    return pd.DataFrame({"id": frauds["id"], "reported_at": reported_at})


def simulate_days(
    days: int, per_day: int, seed: int, shift_day: int, card_testing: bool = False
) -> Iterator[pd.DataFrame]:
    """A DataFrame for each day. The fraudsters change tactics on `shift_day`."""
    town = _Town(per_day, seed)
    rows_before = 0
    for day in range(days):
        rows = town.day(is_shifted=day >= shift_day)
        addresses = [_home_address(card) for card in rows.card] if card_testing else []
        if card_testing and day > shift_day and (day - shift_day) % _DAYS_BETWEEN_ATTACKS == 1:
            attack = town.attack()
            rows = _Payments.concat([rows, attack])
            addresses += [f"203.0.113.{day % 256}"] * len(attack)
        order = np.argsort(rows.time, kind="stable")
        columns = _columns(rows[order], town, day, first_id=rows_before + 1)
        if card_testing:
            columns["ip"] = np.array(addresses)[order]
        columns["is_fraud"] = rows.fraud[order].astype(int)
        rows_before += len(rows)
        yield pd.DataFrame(columns)


def _home_address(card: int) -> str:
    return f"10.{card >> 16}.{card >> 8 & 255}.{card & 255}"


def _columns(rows: _Payments, town: "_Town", day: int, first_id: int) -> dict[str, Any]:
    return {
        "id": [f"T{number:09}" for number in range(first_id, first_id + len(rows))],
        "time": pd.to_datetime(START + day * DAY + rows.time // SECOND * SECOND, unit="us"),
        "amount": np.maximum(rows.amount.round(2), 0.5),
        "card": [f"C{card:06}" for card in rows.card],
        "merchant": [f"M{merchant:04}" for merchant in rows.merchant],
        "category": _NAMES[town.category[rows.merchant]],
        "channel": _CHANNELS[rows.channel],
        "distance_km": np.where(rows.channel == _ONLINE, np.nan, rows.distance.round(1)),
    }


class _Town:
    """The cardholders and merchants. All draws come from one generator, so their order must not change."""

    def __init__(self, per_day: int, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._per_day = per_day
        cards = max(20, per_day)
        merchants = max(45, per_day // 8)
        self._wealth = self._random.lognormal(0, 0.4, cards)
        activity = self._random.gamma(3, 1, cards)
        self._activity = activity / activity.sum()
        one_of_each = np.arange(len(_NAMES))
        the_rest = self._random.choice(len(_NAMES), merchants - len(_NAMES), p=_SHARES)
        self.category = np.append(one_of_each, the_rest)  # each merchant's
        self._compromised_days = np.zeros(merchants, int)  # how long each stays compromised

    def day(self, *, is_shifted: bool) -> _Payments:
        stolen_rate = 0.1 if is_shifted else 1.2
        takeover_rate = 1.1 if is_shifted else 0
        ordinary = self._ordinary()
        stolen = self._bursts(stolen_rate, ("electronics", "travel"), _ONLINE, hour=3, amount=520, gap=12)
        tested = self._bursts(0.4, ("digital",), _ONLINE, hour=12, amount=2, gap=1)
        easily_resold = ("gift cards", "jewellery", "clothing")
        taken_over = self._bursts(takeover_rate, easily_resold, _WALLET, hour=15, amount=430, gap=35)
        return _Payments.concat([ordinary, stolen, tested, taken_over])

    def attack(self) -> _Payments:
        """Over half an hour, a dollar or two on each of 100 cards, and then an ordinary purchase on 60."""
        random = self._random
        tests = 100
        rows = tests + 60
        cards = random.integers(len(self._wealth), size=tests)
        is_test = np.arange(rows) < tests
        digital = np.flatnonzero(_NAMES[self.category] == "digital")
        electronics = np.flatnonzero(_NAMES[self.category] == "electronics")
        return _Payments(
            time=19 * HOUR + np.arange(rows) * 11 * SECOND,
            card=np.resize(cards, rows),
            merchant=np.where(is_test, digital[0], random.choice(electronics, rows)),
            amount=np.where(is_test, 1.5, 300) * random.lognormal(0, 0.3, rows),
            channel=np.full(rows, _ONLINE),
            distance=np.zeros(rows),
            fraud=np.ones(rows, bool),
        )

    def _ordinary(self) -> _Payments:
        """Honest payments, but for half of those at the merchants that are compromised."""
        random = self._random
        merchants = len(self.category)
        rows = max(1, random.poisson(self._per_day))
        card = random.choice(len(self._wealth), rows, p=self._activity)
        merchant = random.integers(merchants, size=rows)
        category = self.category[merchant]
        is_remote = np.isin(_NAMES[category], ("digital", "travel", "electronics"))
        is_online = random.random(rows) < np.where(is_remote, 0.7, 0.1)
        breached = random.random(merchants) < 0.0005
        self._compromised_days = np.where(breached, 14, np.maximum(self._compromised_days - 1, 0))
        fraud = (self._compromised_days[merchant] > 0) & (random.random(rows) < 0.5)
        return _Payments(
            time=(random.normal(14, 4.5, rows) % 24 * HOUR).astype(np.int64),
            card=card,
            merchant=merchant,
            amount=_MEDIANS[category] * self._wealth[card] * random.lognormal(1.2 * fraud, 0.6, rows),
            channel=np.where(is_online, _ONLINE, np.where(random.random(rows) < 0.2, _WALLET, _CHIP)),
            distance=random.lognormal(1.6, 1.2, rows),
            fraud=fraud,
        )

    def _bursts(
        self, rate: float, categories: tuple[str, ...], channel: int, *, hour: int, amount: float, gap: int
    ) -> _Payments:
        """`rate` victims in 1,000 payments. Each one's card is used a few times, `gap` minutes apart."""
        random = self._random
        victims = random.poisson(rate * self._per_day / 1000)
        victim = np.repeat(np.arange(victims), random.integers(1, 7, victims))
        rows = len(victim)
        start = random.normal(hour, 3, victims) * HOUR
        return _Payments(
            time=((start[victim] + random.exponential(2 * gap * MINUTE, rows)) % DAY).astype(np.int64),
            card=random.integers(len(self._wealth), size=victims)[victim],
            merchant=random.choice(np.flatnonzero(np.isin(_NAMES[self.category], categories)), rows),
            amount=amount * random.lognormal(0, 0.55, rows),
            channel=np.full(rows, channel),
            distance=random.lognormal(3.6, 1, victims)[victim],
            fraud=np.ones(rows, bool),
        )
