"""The short form of the faults on one machine, and proof that its checker sees what goes wrong."""

import pytest

from tests.faults import local

JOURNAL = "from streamcs.store.journal import Journal; commit = Journal.commit\n"
BREAKS = {
    "it stores no answer": (
        JOURNAL + "Journal.commit = lambda self, entries, last, answers, _: commit(self, entries, last, [])",
        {"payments decided twice"},
    ),
    "it tells a retry something else": (
        JOURNAL + "Journal.commit = lambda self, entries, last, answers, _: commit(self, entries, last, "
        "[one._replace(reply=one.reply.replace(b'approve', b'review')) for one in answers])",
        {"answers that changed"},
    ),
    "it forgets the journal": (
        "from streamcs.store.run import Run; Run.journal = lambda self: iter(())",
        {
            "payments with no decision",
            "answers that the log does not have",
            "labels lost or counted twice",
            "accounts of the ledger that are wrong",
        },
    ),
}


def test_nothing_is_lost_or_doubled_through_a_fault_of_each_kind(tmp_path, few_trees):
    counts = local.run(tmp_path, len(local.KINDS), seed=1)
    assert counts == dict.fromkeys(counts, 0)


@pytest.mark.parametrize("name", BREAKS)
def test_the_checker_sees_a_server_that_is_broken(name, tmp_path, few_trees):
    patch, seen = BREAKS[name]
    counts = local.run(tmp_path, 1, seed=1, patch=f"{patch}\n")
    assert seen <= {what for what, count in counts.items() if count}
