"""What the labeller tells the watcher."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from streamcs.records.decisions import Decisions
from streamcs.records.labels import Labels


class Findings(NamedTuple):
    """Labels that have come to stand, and the decisions on those that are frauds, if the log has them."""

    labels: Labels
    frauds: Decisions | None = None

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if not parts:
            return cls(Labels.none())
        frauds = [part.frauds for part in parts if part.frauds]
        labels = Labels.concat([Labels.none(), *(part.labels for part in parts)])
        return cls(labels, Decisions.concat(frauds) if frauds else None)
