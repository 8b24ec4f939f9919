"""What the report shows, gathered as a backtest runs. Its size does not grow with the number of rows."""

from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.featuriser import layout_of
from streamcs.reading.values.text import MASK, rows_as_text
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema, is_masked
from streamcs.scoring.narration import Narrator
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
        self._settings, self._narrator, layout = settings, Narrator(schema), layout_of(schema)
        self._described = tuple(dict.fromkeys([*settings.pass_through, *sum(schema.entities, ())]))
        self._described = self._described or schema.categories[:3]
        self.raw_fields = tuple(dict.fromkeys([*self._described, *schema.categories]))
        self._random = np.random.default_rng(0)
        self.calibration = np.zeros((3, len(_PROBABILITY_EDGES) + 1))  # money: all, predicted, observed
        self.points = {is_fraud: np.empty((0, 3)) for is_fraud in (False, True)}  # draw, stake, P
        self.features = (*layout.numbers, *layout.categories)
        self.influence = np.zeros(len(self.features))
        self.catches: list[Case] = []
        self.misses: list[Case] = []

    def add(
        self, transactions: Transactions, decisions: Decisions, ensemble: Ensemble, counts: Array
    ) -> None:
        if not (priced := (transactions.label != Label.UNKNOWN) & counts).any():
            return
        transactions, decisions = transactions[priced], decisions[priced]
        fraud, exposure, alert = transactions.label == Label.FRAUD, decisions.exposure, decisions.alert
        lost = exposure * fraud
        band = np.searchsorted(_PROBABILITY_EDGES, decisions.probability)
        self.calibration += _sums(band, self.calibration, exposure, decisions.risk, lost)
        drawn = np.column_stack([self._random.random(len(exposure)), exposure, decisions.probability])
        for is_fraud, kept in self.points.items():
            pool = np.vstack([kept, drawn[(fraud == is_fraud) & (exposure > 0)]])
            self.points[is_fraud] = pool[np.argsort(pool[:, 0])[:_POINTS]]
        if len(alerts := decisions[alert][:_EXPLAINED]):
            self.influence += ensemble.contributions(alerts)[1].clip(0).mean(axis=0) * alert.sum()
        for cases, chosen in ((self.catches, fraud & alert), (self.misses, fraud & ~alert)):
            smallest = cases[-1].amount if len(cases) == _LARGEST else 0
            rows = np.flatnonzero(chosen & (decisions.amount > smallest))
            rows = rows[np.argsort(-decisions.amount[rows])[:_LARGEST]]
            cases += self._cases(transactions[rows], decisions[rows], ensemble)
            cases[:] = sorted(cases, key=lambda case: -case.amount)[:_LARGEST]

    def _cases(self, transactions: Transactions, decisions: Decisions, ensemble: Ensemble) -> list[Case]:
        if not len(decisions):
            return []
        sources = rows_as_text(transactions.source) if self.raw_fields else [{}] * len(decisions)
        masks = {name: MASK for name in self._described if is_masked(name, self._settings)}
        fields = [{name: source[name] for name in self._described} | masks for source in sources]
        whys = self._narrator.sentences(decisions, ensemble, sources)
        facts = decisions.amount, decisions.id, decisions.time, decisions.probability
        return list(map(Case._make, zip(*(column.tolist() for column in facts), fields, whys, strict=True)))


def _sums(bins: Array, like: Array, *weights: Array) -> Array:
    return np.array([np.bincount(bins, weight, like.shape[1]) for weight in weights])
