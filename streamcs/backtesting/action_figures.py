"""What each action earned in a backtest, what got through, and how much rests on the `margin`."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from streamcs.backtesting.variants import Variants
from streamcs.columns.compiled import Array
from streamcs.ledger.entries import Entries
from streamcs.ledger.money import MICRO, micro_sum, micro_sums
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions
from streamcs.settings import Settings

_MARGIN_FACTORS = (0.5, 1.0, 2.0)


class ActionFigures:
    """Adds up each action's benefit, and prices the same P at other margins."""

    def __init__(self, settings: Settings, measure_from: int) -> None:
        self._settings = settings
        self._benefits = Counter[int]()  # this and the traffic are in millionths
        self._traffic = Counter[str]()
        self._other_margins: list[Variants] = []
        if settings.margin:
            policies = [replace(settings, margin=_times(settings.margin, it)) for it in _MARGIN_FACTORS]
            self._other_margins = [Variants([policy], policy, measure_from) for policy in policies]

    def add(self, decisions: Decisions, label: Array) -> None:
        for variant in self._other_margins:
            variant.add(decisions, label)

    def post(self, entries: Entries, amount: Array, sign: int) -> None:
        """A step-up counts as the share of a payment that it lets through."""
        is_priced = ~entries.is_unknown
        alerts = entries[is_priced & entries.alert]
        for action, total in micro_sums(alerts.gain_of(alerts.action), alerts.action).items():
            self._benefits[action] += sign * total

        effect = entries.effect
        is_payment = is_priced & (amount > 0)
        fraud = is_payment & entries.is_fraud
        honest = is_payment & ~entries.is_fraud
        shares = {
            "frauds_through": fraud * (1 - effect.stops),
            "honest": honest * 1.0,
            "honest_turned_away": honest * effect.turns_away,
        }
        for name, its_share in shares.items():
            self._traffic[name] += sign * micro_sum(its_share)
            self._traffic[f"{name} money"] += sign * micro_sum(its_share * amount)

    def summary(self, counts: Array, benefit: float, lost_sales: float) -> dict[str, Any]:
        """An action that is not allowed is listed too, if a rule took it."""
        allowed = ("approve", *self._settings.actions)
        actions = {
            action.word: {
                "count": counts.item(action),
                "benefit": round(self._benefits[action] / MICRO, 2),
            }
            for action in Action
            if action.word in allowed or counts[action]
        }
        figures: dict[str, Any] = {"actions": actions, "traffic": self._what_got_through()}
        if self._settings.margin and actions.keys() & {"step_up", "decline"}:
            figures["other_margins"] = [
                {
                    "margin": _times(self._settings.margin, factor),
                    "benefit": round(benefit - (factor - 1) * lost_sales, 2),
                    "benefit_if_set": variant.benefits[0],
                }
                for factor, variant in zip(_MARGIN_FACTORS, self._other_margins, strict=True)
            ]
        return figures

    def _what_got_through(self) -> dict[str, float | None]:
        total = defaultdict(float, {name: millionths / MICRO for name, millionths in self._traffic.items()})

        def fraud_rate(unit: str) -> float | None:
            frauds = total[f"frauds_through{unit}"]
            through = frauds + total[f"honest{unit}"] - total[f"honest_turned_away{unit}"]
            return _rate(frauds, through)

        return {
            "fraud_rate_by_count": fraud_rate(""),
            "fraud_rate_by_money": fraud_rate(" money"),
            "honest_turned_away": round(total["honest_turned_away"], 2),
            "honest_turned_away_amount": round(total["honest_turned_away money"], 2),
            "honest_turned_away_share": _rate(total["honest_turned_away"], total["honest"]),
        }


def _times(margin: float, factor: float) -> float:
    """Within what the setting allows."""
    return min(max(margin * factor, 0.0001), 1000)


def _rate(part: float, whole: float) -> float | None:
    return round(part / whole, 6) if whole else None
