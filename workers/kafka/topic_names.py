"""The names of one deployment's topics."""

from dataclasses import dataclass
from typing import Self

from streamcs.errors import InputError

from ..settings import WorkerSettings

MANIFESTS, MEMBERS = 0, 1  # the partitions of the models topic
FEATURES, POSITIONS, CLAIMS = 0, 1, 2  # and of the checkpoints topic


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
    checkpoints: str
    activity: str
    rules: str
    lists: str
    answers: str
    scores: str | None
    source: str | None

    @classmethod
    def of(cls, settings: WorkerSettings) -> Self:
        named = ("transactions", "labels", "labelled", "alerts", "models")
        names = [getattr(settings, f"{role}_topic") or f"{settings.prefix}.{role}" for role in named]
        names += [
            f"{settings.prefix}.{role}"
            for role in (
                "decisions",
                "evidence",
                "state",
                "dead-letters",
                "checkpoints",
                "activity",
                "rules",
                "lists",
                "answers",
            )
        ]
        optional = settings.scores_topic, settings.source_topic
        if len(set(used := [*names, *filter(None, optional)])) < len(used):
            raise InputError("Two of the topic settings name the same topic.")
        return cls(*names, *optional)  # type: ignore[call-arg]

    @property
    def incoming(self) -> str:
        """Where the user's transactions arrive."""
        return self.source or self.transactions
