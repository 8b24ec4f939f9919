"""The names of one deployment's topics."""

from dataclasses import dataclass
from typing import Self

from streamcs.errors import InputError
from workers.settings import WorkerSettings

MANIFESTS, MEMBERS = 0, 1  # the partitions of the models topic


@dataclass(frozen=True)
class Topics:
    transactions: str
    labels: str
    labelled: str
    alerts: str
    models: str
    decisions: str
    evidence: str
    state: str
    dead_letters: str
    scores: str | None

    @classmethod
    def of(cls, settings: WorkerSettings) -> Self:
        named = ("transactions", "labels", "labelled", "alerts", "models")
        names = [getattr(settings, f"{role}_topic") or f"{settings.prefix}.{role}" for role in named]
        names += [f"{settings.prefix}.{role}" for role in ("decisions", "evidence", "state", "dead-letters")]
        if len({*names, settings.scores_topic}) <= len(names):
            raise InputError("Two of the topic settings name the same topic.")
        return cls(*names, settings.scores_topic)  # type: ignore[call-arg]
