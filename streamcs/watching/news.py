"""Labels that wait for the watcher to reach their time."""

from typing import NamedTuple, Self

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.occurrences import last_of_each, matches
from streamcs.records.decisions import Decisions
from streamcs.records.findings import Findings
from streamcs.records.labels import Label, Labels


class News(NamedTuple):
    """Labels in the order of their arrival. Those at `reports` are frauds, on these decisions."""

    labels: Labels
    reports: Array
    frauds: Decisions | None

    @classmethod
    def of(cls, findings: Findings) -> Self:
        labels = findings.labels[np.argsort(findings.labels.at, kind="stable")]
        if not findings.frauds:
            return cls(labels, np.empty(0, int), None)
        by_id = last_of_each(findings.frauds.id_hash)
        fraud_ids = labels.id_hash * (labels.label == Label.FRAUD)
        reports, positions = matches(fraud_ids, findings.frauds.id_hash[by_id])
        return cls(labels, reports, findings.frauds[by_id[positions]])

    def split_before(self, time: int) -> tuple["News", "News"]:
        if not len(self.labels):
            return self, self
        count = int(np.searchsorted(self.labels.at, time))
        reports = int(np.searchsorted(self.reports, count))
        return (
            News(self.labels[:count], self.reports[:reports], self.frauds and self.frauds[:reports]),
            News(self.labels[count:], self.reports[reports:] - count, self.frauds and self.frauds[reports:]),
        )
