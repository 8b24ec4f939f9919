"""A data set through all three workers, audited. Only frauds are labelled: some twice, some taken back."""

import random
import time

from benchmarks.live import deployed
from benchmarks.measuring import show
from tests.faults import audit
from tests.harness.processes import wait_for
from tests.harness.prometheus import Prometheus

MOST_ROWS = 420_000


def replay(dataset):
    frame, chance = dataset.frame[:MOST_ROWS], random.Random(0)
    with deployed(dataset, maturity="5s") as site:
        schema = site.schema
        workers = {role: site.start(role).ready() for role in ("scorer", "labeller", "trainer")}
        with Prometheus(site.folder, {role: [worker.port] for role, worker in workers.items()}) as prometheus:
            frame.to_parquet(path := site.folder / "replayed.parquet")
            site.run("replay", path, "--rate", 4000, "--send-labels", "frauds", "--label-delay", "0s")
            reported = frame[frame[schema.label] == 1]
            frauds = dict(zip(reported[schema.id].astype(str), reported[schema.amount], strict=True))
            again = [(id, chance.randrange(2)) for id in frauds if chance.random() < 0.2]
            site.send(site.topics.labels, [{schema.id: id, schema.label: fraud} for id, fraud in again])
            labeller = workers["labeller"].reaches_at_least(
                len(frame), "ledger_transactions", 600, kind="transactions"
            )
            labeller.reaches_at_least(len(frauds) + len(again), "labels")
            taken_back = {id for id, fraud in again if not fraud}
            benefit = audit.independent_benefit(site, {id: frauds[id] for id in frauds.keys() - taken_back})
            chunks = len(frame) // site.settings.rows_per_chunk
            wait_for(lambda: site.manifests()[-1].chunks == chunks, "the last member", 600)
            wait_for(
                lambda: prometheus.query("sum(streamcs_labels)") == [len(frauds) + len(again)], "a scrape"
            )
            time.sleep(2)  # for the recording rules
            (shown,), (counted,) = map(
                prometheus.query, ("streamcs:booked_benefit_money:sum", "sum(streamcs_alerts_total)")
            )
        alerts = site.messages(site.topics.alerts)
        faults = audit.lost_and_doubled(site, frame[schema.id].astype(str)) | {
            "alerts miscounted by Prometheus": abs(int(counted) - len(alerts)),
            "cents wrong in Prometheus's benefit": round(100 * abs(shown - benefit)),
            "decisions unlike the library's": audit.unlike_the_library(site),
        }
    facts = {
        "transactions": len(frame),
        "labels repeated or taken back": len(again),
        "alerts": len(alerts),
        "ensembles that raised them": len({alert["ensemble"] for alert in alerts}),
        "benefit": round(benefit, 2),
    }
    show(
        f"{dataset.name} through Kafka",
        ("", "Count"),
        [(name, f"{count:,}") for name, count in (facts | faults).items()],
    )
    return {"replay_faults": sum(faults.values())}
