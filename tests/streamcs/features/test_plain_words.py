import re

from hypothesis import given
from hypothesis import strategies as st

from streamcs.features.featuriser import wordings
from streamcs.schema import Schema
from streamcs.settings import Settings

SCHEMA = Schema.of(Settings(entity=("card", "shop"), ages="opened", categories="kind"))
DERIVED = {name: it for name, it in wordings(SCHEMA).items() if "@" in name and not name.startswith("@")}


@given(st.sampled_from([0, 1e-9, 0.004, 0.04, 0.5, 1]) | st.floats(0, 1e6))
def test_no_reason_has_a_zero_or_a_one_with_a_plural(value):
    assert len(DERIVED) > 40
    for name, wording in DERIVED.items():
        text = wording.present.format(value=wording.say(value), entity=wording.entity, amount="amount")
        assert not re.search(r"(?<![\d,.])(0(\.0+)?%?|1 \w+s)(?![\d.,])", text), (name, text)
