"""Runs every compiled loop once, so that no live transaction waits for the compiler."""

import json
from collections.abc import Callable

import numpy as np

from streamcs.features.risk import EntityRisk
from streamcs.labeller import Labeller
from streamcs.learning.ensemble import Ensemble
from streamcs.logs import DECISIONS, Stamp
from streamcs.reading.parser import Parser
from streamcs.reading.records import RecordDecoder
from streamcs.schema import Schema
from streamcs.scorer import Scorer
from streamcs.settings import Settings


def warm_up(beat: Callable[[], None] = lambda: None) -> None:
    """The loops' types do not depend on the schema, so a small one serves for all."""
    settings = Settings(entity=("card", "shop"), categories=("shop",))
    schema = Schema.of(settings)
    parser, ensemble = Parser(schema, settings), Ensemble({}, schema.layout, "")
    scorer, risk, labeller = Scorer(schema, settings), EntityRisk(schema), Labeller(schema, settings)
    for rows in (1, 3):
        records = [
            json.dumps({"id": f"{rows}{row}", "time": 1, "amount": 1e9, "card": "c", "shop": "s"})
            for row in range(rows)
        ]
        fields, origin, _ = RecordDecoder(parser.fields).decode([record.encode() for record in records])
        transactions, _ = parser.transactions(fields, origin, labelled=False)
        beat()
        decisions = scorer.score(transactions, ensemble, risk, np.ones(rows, np.int64))
        beat()
        ensemble.contributions(decisions)
        _, logged = DECISIONS.unpack(
            next(DECISIONS.pack(decisions, Stamp(schema.layout.fingerprint))), schema
        )
        scorer.recall(logged)
        labeller.record(logged, settings.cost)
        risk.learn(labeller.mature(logged)[1])
        beat()
