"""What the report shows, gathered as a backtest runs. Its size does not grow with the number of rows."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from streamcs.columns.batches import Decisions, Transactions, Verdict
from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.reasons import Explainer
from streamcs.features.featuriser import layout_of
from streamcs.reading.values.text import MASK, rows_as_text
from streamcs.rules.hits import deciding_rules
from streamcs.schema import Schema, is_masked
from streamcs.settings import Settings

_PROBABILITY_EDGES = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8])
_POINTS, _LARGEST, _EXPLAINED = 600, 8, 200


class Case(NamedTuple):
    amount: float
    id: str
    time: int
    probability: float
    fields: dict[str, str | None]
    why: str


class Figures:
    def __init__(self, schema: Schema, settings: Settings) -> None:
        self._settings, self._explainer, layout = settings, Explainer(schema), layout_of(schema)
        self._described = tuple(dict.fromkeys([*settings.pass_through, *sum(schema.entities, ())]))
        self._described = self._described or schema.categories[:3]
        self.shown = tuple(dict.fromkeys([*self._described, *schema.categories]))
        self._random = np.random.default_rng(0)
        # For streamcs, for alerting on everything above the cost, and for perfect knowledge.
        self.daily_benefit: dict[int, Array] = defaultdict(lambda: np.zeros(3))
        self.thresholds = max(settings.cost, 1.0) * 10 ** (np.arange(-30, 31) / 30)
        self._by_risk = np.zeros((2, len(self.thresholds) + 1))
        self.calibration = np.zeros((3, len(_PROBABILITY_EDGES) + 1))  # money: all, predicted, observed
        self.points = {is_fraud: np.empty((0, 3)) for is_fraud in (False, True)}  # draw, stake, P
        self.features = (*layout.numbers, *layout.categories)
        self.influence = np.zeros(len(self.features))
        self.catches: list[Case] = []
        self.misses: list[Case] = []

    def add(
        self, transactions: Transactions, decisions: Decisions, ensemble: Ensemble, is_first: Array
    ) -> None:
        """`is_first` marks the first row of each id. A later one counts only if it is an alert."""
        if not (priced := (transactions.verdict != Verdict.UNKNOWN) & (is_first | decisions.alert)).any():
            return
        transactions, decisions, is_first = transactions[priced], decisions[priced], is_first[priced]
        fraud, stake, alert = transactions.verdict == Verdict.FRAUD, decisions.stake, decisions.alert
        lost, cost = stake * fraud, self._settings.cost
        days, day = np.unique(decisions.time // DAY, return_inverse=True)
        policies = alert, is_first & (stake > cost), is_first & (lost > cost)
        benefits = [np.bincount(day, (lost - cost) * chosen) for chosen in policies]
        for at, benefit in zip(days.tolist(), np.transpose(benefits), strict=True):
            self.daily_benefit[at] += benefit
        self._by_risk += _sums(
            np.searchsorted(self.thresholds, decisions.risk), self._by_risk, np.ones(len(lost)), lost
        )
        band = np.searchsorted(_PROBABILITY_EDGES, decisions.probability)
        self.calibration += _sums(band, self.calibration, stake, decisions.risk, lost)
        drawn = np.column_stack([self._random.random(len(stake)), stake, decisions.probability])
        for is_fraud, kept in self.points.items():
            pool = np.vstack([kept, drawn[(fraud == is_fraud) & (stake > 0)]])
            self.points[is_fraud] = pool[np.argsort(pool[:, 0])[:_POINTS]]
        if len(alerts := decisions[alert][:_EXPLAINED]):
            self.influence += ensemble.contributions(alerts)[1].clip(0).mean(axis=0) * alert.sum()
        for cases, chosen in ((self.catches, fraud & alert), (self.misses, fraud & ~alert)):
            smallest = cases[-1].amount if len(cases) == _LARGEST else 0
            rows = np.flatnonzero(chosen & (decisions.amount > smallest))
            rows = rows[np.argsort(-decisions.amount[rows])[:_LARGEST]]
            cases += self._cases(transactions[rows], decisions[rows], ensemble)
            cases[:] = sorted(cases, key=lambda case: -case.amount)[:_LARGEST]

    @property
    def above_thresholds(self) -> Array:
        """For each threshold on risk: the alerts, and the fraud money in them."""
        return self._by_risk[:, ::-1].cumsum(axis=1)[:, ::-1][:, 1:]

    def _cases(self, transactions: Transactions, decisions: Decisions, ensemble: Ensemble) -> list[Case]:
        if not len(decisions):
            return []
        sources = rows_as_text(transactions.source) if self.shown else [{}] * len(decisions)
        explanations = self._explainer.explain(ensemble, decisions, sources, 1)
        masks = {name: MASK for name in self._described if is_masked(name, self._settings)}
        fields = [{name: source[name] for name in self._described} | masks for source in sources]
        whys = [
            f"Decided by the rule {rule}" if rule else "".join(reason.text for reason in explanation.reasons)
            for rule, explanation in zip(deciding_rules(decisions), explanations, strict=True)
        ]
        facts = decisions.amount, decisions.id, decisions.time, decisions.probability
        return list(map(Case._make, zip(*(column.tolist() for column in facts), fields, whys, strict=True)))


def _sums(bins: Array, like: Array, *weights: Array) -> Array:
    return np.array([np.bincount(bins, weight, like.shape[1]) for weight in weights])
