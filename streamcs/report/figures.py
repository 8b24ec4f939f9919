"""What the report shows, gathered as a backtest runs. Its size does not grow with the number of rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.featuriser import layout_of
from streamcs.intake.masks import Masks
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema
from streamcs.scoring.narration import Narrator
from streamcs.settings import Settings

_PROBABILITY_EDGES = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8])
_MOST_DOTS = 600
_MOST_FRAUDS_LISTED = 8
_ALERTS_EXPLAINED = 200  # of each batch


class ListedFraud(NamedTuple):
    amount: float
    id: str
    time: int
    probability: float
    fields: dict[str, str | None]
    why: str


class Calibration(NamedTuple):
    """Money in each band of P."""

    exposure: Array
    predicted: Array
    observed: Array


@dataclass(frozen=True)
class Dots(Columns):
    """A random sample of decisions: those with the smallest draws."""

    draw: Array
    amount: Array
    probability: Array

    def adding(self, more: "Dots") -> "Dots":
        pool = Dots.concat([self, more])
        return pool[np.argsort(pool.draw)[:_MOST_DOTS]]


class Figures:
    """Gathers a backtest's calibration, its strongest features, and its largest catches and misses."""

    def __init__(self, schema: Schema, settings: Settings) -> None:
        layout = layout_of(schema)
        self._settings = settings
        self._narrator = Narrator(schema)
        self._masks = Masks(settings)
        self._random = np.random.default_rng(0)
        entity_columns = [column for entity in schema.entities for column in entity]
        self._listed_fields = tuple(dict.fromkeys([*settings.pass_through, *entity_columns]))
        self._listed_fields = self._listed_fields or schema.categories[:3]
        self.raw_fields = tuple(dict.fromkeys([*self._listed_fields, *schema.categories]))

        self.calibration = Calibration(*np.zeros((3, len(_PROBABILITY_EDGES) + 1)))
        self.fraud_dots = Dots(*np.empty((3, 0)))
        self.legitimate_dots = Dots(*np.empty((3, 0)))
        self.features = (*layout.numbers, *layout.categories)
        self.influence = np.zeros(len(self.features))  # how much each feature raised P in the alerts
        self.catches: list[ListedFraud] = []
        self.misses: list[ListedFraud] = []

    def add(
        self, transactions: Transactions, decisions: Decisions, ensemble: Ensemble, counts: Array
    ) -> None:
        """`counts` marks the rows that count towards the backtest's totals."""
        is_priced = counts & (transactions.label != Label.UNKNOWN)
        if not is_priced.any():
            return
        transactions = transactions[is_priced]
        decisions = decisions[is_priced]
        is_fraud = transactions.label == Label.FRAUD

        self._add_calibration(decisions, is_fraud)
        dots = Dots(self._random.random(len(decisions)), decisions.amount, decisions.probability)
        self.fraud_dots = self.fraud_dots.adding(dots[is_fraud & (dots.amount > 0)])
        self.legitimate_dots = self.legitimate_dots.adding(dots[~is_fraud & (dots.amount > 0)])

        alerts = decisions[decisions.alert]
        if len(alerts):
            _, contributions = ensemble.contributions(alerts[:_ALERTS_EXPLAINED])
            self.influence += contributions.clip(0).mean(axis=0) * len(alerts)

        for listed, chosen in ((self.catches, decisions.alert), (self.misses, ~decisions.alert)):
            smallest = listed[-1].amount if len(listed) == _MOST_FRAUDS_LISTED else 0
            rows = np.flatnonzero(is_fraud & chosen & (decisions.amount > smallest))
            rows = rows[np.argsort(-decisions.amount[rows])[:_MOST_FRAUDS_LISTED]]
            listed += self._described(transactions[rows], decisions[rows], ensemble)
            listed.sort(key=lambda fraud: -fraud.amount)
            del listed[_MOST_FRAUDS_LISTED:]

    def _add_calibration(self, decisions: Decisions, is_fraud: Array) -> None:
        band = np.searchsorted(_PROBABILITY_EDGES, decisions.probability)
        np.add.at(self.calibration.exposure, band, decisions.exposure)
        np.add.at(self.calibration.predicted, band, decisions.risk)
        np.add.at(self.calibration.observed, band, decisions.exposure * is_fraud)

    def _described(self, frauds: Transactions, decisions: Decisions, ensemble: Ensemble) -> list[ListedFraud]:
        if not len(decisions):
            return []
        sources = self._masks.shown(frauds.source, np.arange(len(frauds)))
        sentences = self._narrator.sentences(decisions, ensemble, sources)
        return [
            ListedFraud(
                amount=decisions.amount.item(row),
                id=decisions.id[row].as_py(),
                time=decisions.time.item(row),
                probability=decisions.probability.item(row),
                fields={name: source[name] for name in self._listed_fields},
                why=sentences[row],
            )
            for row, source in enumerate(sources)
        ]
