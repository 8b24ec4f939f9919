"""An invented online shop, in which tests plant attacks and broken feeds."""

import numpy as np
import pandas as pd

import streamcs

START = pd.Timestamp("2024-01-01")  # a Monday
SETTINGS = {
    "id": "id",
    "time": "time",
    "amount": "amount",
    "entity": ("card", "device"),
    "numbers": ("issuer", "basket"),
    "categories": ("country", "product", "channel"),
    "ignore": ("card", "device", "email", "ip"),
    "label_time": "reported_at",
    "hash_key": "the online shop's key",
}
_DOMAINS = ["post.example", "mail.example", "inbox.example", "work.example", "school.example"]


def day(number):
    return START + pd.Timedelta(days=number)


def orders(days, per_day, seed=0, fraud_rate=0.01):
    """Honest traffic with a daily rhythm, and a little fraud that nothing gives away."""
    random = np.random.default_rng(seed)
    rows = days * per_day
    hour = random.normal(14, 4.5, rows) % 24
    time = START + pd.to_timedelta((random.integers(days, size=rows) * 24 + hour) * 3600, "s").round("s")
    frame = _orders(time, random.integers(rows // 2, size=rows), random)
    return in_order(frame.assign(is_fraud=random.random(rows) < fraud_rate, attack=""))


def shop_of_new_customers(seed):
    """Eight weeks, in which nearly all fraud is by cards that were never seen, with a taste for games."""
    frame = orders(56, 500, seed)
    chance = np.where(frame.card.duplicated(), 0.002, 0.02) * np.where(frame["product"] == "games", 6, 1)
    chance *= (frame.amount / 55) ** 0.5
    return frame.assign(is_fraud=np.random.default_rng(seed).random(len(frame)) < chance)


def attack(name, start, days, payments, amounts=None, is_fraud=True, seed=1, **fields):
    """Orders like the honest ones but for these fields, on new cards. A field may be a function."""
    random = np.random.default_rng(seed)
    time = day(start) + pd.to_timedelta(np.sort(random.random(payments)) * days * 86_400, "s").round("s")
    cards = 10**7 * (1 + seed) + np.arange(payments)
    frame = _orders(time, cards, random).assign(is_fraud=is_fraud, attack=name)
    if amounts:
        frame["amount"] = random.uniform(*amounts, payments).round(2)
    for field, value in fields.items():
        frame[field] = list(map(value, cards)) if callable(value) else value
    return frame


def in_order(*frames):
    """Ids are given afresh, so that they say nothing."""
    frame = pd.concat(frames).sort_values("time", kind="stable", ignore_index=True)
    return frame.assign(id=[f"o{number}" for number in range(len(frame))])


def reports(frame, early=10, seed=0):
    """Chargebacks, half within two weeks. Each attack's first few are reported a day after it began."""
    frauds = frame[frame.is_fraud]
    delay = np.random.default_rng(seed).lognormal(np.log(14), 0.8, len(frauds))
    at = frauds.time + pd.to_timedelta(delay, "D").round("s")
    for _, its_own in frauds[frauds.attack != ""].groupby("attack"):
        if len(first := its_own.head(early)):
            at[first.index] = max(first.time.min() + pd.Timedelta(days=1), first.time.max())
    return pd.DataFrame({"id": frauds.id, "reported_at": at})


def payments_of(frame):
    return frame.drop(columns=["is_fraud", "attack"])


def backtest(frame, folder, labels=None, **settings):
    """The summary, and the frame with its decisions."""
    path = folder / "decisions.csv"
    labels = reports(frame) if labels is None else labels
    summary = streamcs.backtest(payments_of(frame), labels=labels, decisions=path, **SETTINGS | settings)
    decisions = pd.read_csv(path, usecols=["id", "probability", "alert", "action", "incident", "reasons"])
    return summary, frame.merge(decisions, on="id")


def _orders(time, cards, random):
    rows = len(cards)
    return pd.DataFrame(
        {
            "time": time,
            "amount": random.lognormal(4, 0.9, rows).round(2),
            "card": [f"c{card}" for card in cards],
            "device": [f"d{card}" for card in cards],
            "email": [f"payer{card}@{_DOMAINS[card % len(_DOMAINS)]}" for card in cards],
            "ip": [f"10.{card % 200}.{card // 200 % 250}.{card % 241}" for card in cards],
            "issuer": 100 + cards * 7 % 31,
            "country": random.choice(["NO", "SE", "DK", "FI", "DE"], rows, p=[0.4, 0.2, 0.15, 0.15, 0.1]),
            "product": random.choice(["books", "games", "shoes", "tools", "toys", "food"], rows),
            "channel": random.choice(["web", "app", "phone"], rows, p=[0.6, 0.25, 0.15]),
            "basket": random.poisson(2, rows) + 1,
        }
    )
