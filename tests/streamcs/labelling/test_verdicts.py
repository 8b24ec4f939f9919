"""A console's verdicts, beside the other labels of the same transactions."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamcs.labelling.labeller import Labeller
from streamcs.policy.prices import Prices
from streamcs.records.labels import Label, Labels
from streamcs.records.standing_label import Verdict
from streamcs.schema import Schema
from streamcs.settings import Settings
from tests.samples import decided

IDS = (1, 2, 3)
VALUES = (Label.FRAUD, Label.LEGITIMATE, Label.UNKNOWN, *Verdict)


def label_that_should_stand(values):
    verdict = other = Label.NONE
    for value in values:
        if isinstance(value, Verdict):
            verdict = Label[value.name]
        elif not (value == Label.UNKNOWN and other == Label.FRAUD):
            other = value
    return other if other == Label.FRAUD or verdict == Label.NONE else verdict


def outcome(batches, decided_after=0):
    """The ledger, the evidence against the card, and what the trainer last heard of each id."""
    decisions = decided(IDS, amount=[100, 200, 400])
    labeller = Labeller(Schema.of(Settings(entity=("card",))), Settings(), lambda offsets: [decisions])
    evidence = []
    for number, batch in enumerate([*batches, []]):
        if number == min(decided_after, len(batches)):
            evidence.append(labeller.record(decisions, Prices(90), 0))
        if batch:
            ids, values = zip(*batch, strict=True)
            times = np.zeros(len(batch), np.int64)
            evidence.append(labeller.label(Labels(np.array(ids, "u8"), np.array(values, "i1"), times, times)))
    last_heard = {}
    for examples in labeller.take_examples():
        last_heard |= zip(examples.id_hash.tolist(), examples.fraud.tolist(), strict=True)
    evidence.append(labeller.mature(decisions))
    frauds = sum(int(some.fraud.sum()) for some in evidence)
    return +labeller.ledger.totals, frauds, {id for id, is_fraud in last_heard.items() if is_fraud}


@given(
    st.lists(st.lists(st.tuples(st.sampled_from(IDS), st.sampled_from(VALUES)), max_size=6), max_size=5),
    st.integers(0, 3),
)
def test_a_chargeback_outranks_a_verdict_and_a_verdict_any_other_label(batches, decided_after):
    arrived = [pair for batch in batches for pair in batch]
    standing = {id: label_that_should_stand([value for its, value in arrived if its == id]) for id in IDS}
    only_what_stands = [(id, label) for id, label in standing.items() if label != Label.NONE]
    assert outcome(batches, decided_after) == outcome([only_what_stands])
