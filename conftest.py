"""What the source's doctests may use without defining it: one card's payments, all in the same second."""

import os

import numpy as np
import pandas as pd
import pytest

from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import layout_of
from streamcs.records.examples import Examples
from streamcs.records.labels import Label, Labels
from streamcs.schema import Schema
from streamcs.scoring.scorer import Scorer
from streamcs.settings import Settings
from tests.samples import parse

SETTINGS = Settings(entity=("card",))
SCHEMA = Schema.of(SETTINGS)
LAYOUT = layout_of(SCHEMA)


def transactions(**columns):
    return parse(pd.DataFrame({**columns, "time": 0, "card": "c"}), SETTINGS)


def decisions(**columns):
    """P is 0.25 for all."""
    rows = transactions(**columns)
    return Scorer(SCHEMA, SETTINGS).score(rows, Ensemble({}, LAYOUT, "", 0.25), EntityRisk(SCHEMA), rows.time)


def frauds(rows):
    return Labels(rows.id_hash, np.full(len(rows), Label.FRAUD, np.int8), rows.time, rows.time)


def examples(count):
    rows = decisions(id=range(count), amount=range(count))
    return Examples.settled(rows.numbers, rows.categories, rows.amount, rows.amount % 10 == 0, rows.time)


@pytest.fixture(autouse=True, scope="session")
def _for_doctests(doctest_namespace):
    makers = (transactions, decisions, frauds, examples)
    doctest_namespace.update({maker.__name__: maker for maker in makers}, schema=SCHEMA, layout=LAYOUT)


@pytest.fixture(autouse=True, scope="session")
def _key_file_apart_from_the_users(tmp_path_factory):
    """It has a fixed key, so that keyed results are the same in every run."""
    folder = tmp_path_factory.mktemp("config")
    (folder / "streamcs").mkdir()
    (folder / "streamcs/hash.key").write_text("the tests' key")
    os.environ["XDG_CONFIG_HOME"] = str(folder)
