"""A labeller that is killed and restarted with other settings replays what was done, as it was done."""


def test_labels_are_replayed_as_they_were_read_and_new_ones_by_the_new_settings(deploy):
    site = deploy(partitions=1, base_rate=0.5, maturity="1s", label="is_fraud")
    site.send(site.topics.transactions, [{"id": id, "time": 1, "amount": 1000} for id in "abc"])
    site.start("scorer")
    labeller = site.start("labeller").reaches(3, "ledger_transactions", kind="transactions")
    site.send(site.topics.labels, [{"id": "a", "is_fraud": 1}])
    labeller.reaches(1000, "ledger_money", account="recovered").kill()

    # Read by the new settings, that label names no field. Its repeat would then be booked a second time.
    site.send(site.topics.labels, [{"id": "a", "chargeback": 1}, {"id": "b", "chargeback": 1}])
    labeller = site.start("labeller", "--label", "chargeback").reaches(3, "labels")
    assert labeller.metric("ledger_money", account="recovered") == 2000
    assert labeller.metric("labels", outcome="duplicate") == 1
    labeller.kill()

    site.send(site.topics.labels, [{"id": "b", "is_fraud": 0}])
    labeller = site.start("labeller").reaches(4, "labels")
    assert labeller.metric("ledger_money", account="reversed") == 1000
