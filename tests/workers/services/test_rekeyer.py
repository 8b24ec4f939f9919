import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamcs.columns.units import NEVER
from streamcs.features.activity import Activity
from streamcs.simulator import COLUMNS
from streamcs_workers.services.loop.time_merge import TimeMerge
from tests.faults import audit
from tests.samples import records_of


@given(st.lists(st.integers(0, 2), min_size=1, max_size=60), st.randoms(use_true_random=False))
def test_however_a_backlog_is_fetched_it_leaves_in_time_order(partitions, random):
    left = {at: [time for time, one in enumerate(partitions) if one == at] for at in range(3)}
    merge = TimeMerge([0, 1, 2])
    taken = []
    for now in range(200):
        at = random.randrange(3) if now < 100 else now % 3
        count = random.randint(1, 5)
        if left[at]:
            merge.add(at, np.array(left[at][:count]), now)
            del left[at][:count]
        merge.note_read({at: now for at in left if not left[at]})
        taken += sorted(time for times in merge.take().values() for time in times)
    assert taken == list(range(len(partitions)))


def test_a_stray_or_unreadable_time_holds_nothing_up():
    merge = TimeMerge([0, 1])
    merge.add(0, np.array([1, 10**15, NEVER, 4, NEVER]), 0)
    merge.add(1, np.array([2, 5]), 0)
    assert [len(times) for times in merge.take().values()] == [5, 1]


def test_a_topic_keyed_by_id_gives_the_features_of_one_keyed_by_card(deploy, payments):
    gaps = payments.groupby("card").time.diff().dt.total_seconds()
    records = records_of(payments[~(gaps <= 1)].drop(columns="is_fraud"))
    keyed = deploy(**COLUMNS, partitions=3)
    source = f"{keyed.settings.prefix}.payments"
    site = deploy(**COLUMNS, source_topic=source)
    keyed.send(keyed.topics.transactions, records, "card")
    site.send(source, records[:-2000], "id")  # more than the rekeyer holds at once

    as_it_is = ("--transactions-topic", source, "--prefix", f"{keyed.settings.prefix}-new")
    assert "name it in source_topic" in keyed.run("topics", "create", *as_it_is).stderr
    assert "name it in source_topic" in keyed.run("doctor", *as_it_is, status=1).stdout
    assert "FIX" not in site.run("doctor").stdout

    scorers = [one.start("scorer") for one in (keyed, site)]
    rekeyers = [site.start("rekeyer") for _ in range(2)]
    scorers[1].reaches(len(records) - 2000, "transactions_total")
    site.cluster.admin.create_partitions({source: 7})
    for rekeyer in rekeyers:
        rekeyer.until(lambda: any("5, 6] of" in one.log for one in rekeyers), "the new partitions")
    del site.producer  # its successor knows of them
    for start in range(len(records) - 2000, len(records), 200):
        site.send(source, records[start : start + 200], "id", headers=[("trace", b"t")])
    for scorer in scorers:
        scorer.reaches(len(records), "transactions_total")

    ours, theirs = (one[np.argsort(one.id_hash)] for one in (site.decisions(), keyed.decisions()))
    # A merchant's velocity depends on the order in which partitions are read, however they are keyed.
    ours, theirs = (
        one.having(numbers=one.numbers[:, : -Activity(site.schema).width]) for one in (ours, theirs)
    )
    assert ours.id == theirs.id and audit.same_features(ours, theirs).all()
    assert {record.partition for record in site.read(source)} == set(range(7))
    copies = site.read(site.topics.transactions)
    assert sum(record.headers == [("trace", b"t")] for record in copies) == 2000
    assert scorers[1].metric("miskeyed_transactions_total") == 0
