"""The names of one deployment's topics."""

from dataclasses import astuple, dataclass
from typing import Self

from streamcs.errors import InputError

from ..settings import WorkerSettings

# The partitions of the models topic.
MANIFESTS = 0
MEMBERS = 1

# The partitions of the checkpoints topic.
FEATURES = 0
POSITIONS = 1
CLAIMS = 2


@dataclass(frozen=True)
class Topics:
    """The names of a deployment's topics. docs/topics.md says what each one holds."""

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
    budget: str
    rules: str
    lists: str
    answers: str
    findings: str
    incidents: str
    processor_events: str
    scores: str | None
    source: str | None

    @classmethod
    def of(cls, settings: WorkerSettings) -> Self:
        prefix = settings.prefix
        topics = cls(
            transactions=settings.transactions_topic or f"{prefix}.transactions",
            labels=settings.labels_topic or f"{prefix}.labels",
            labelled=settings.labelled_topic or f"{prefix}.labelled",
            alerts=settings.alerts_topic or f"{prefix}.alerts",
            models=settings.models_topic or f"{prefix}.models",
            decisions=f"{prefix}.decisions",
            evidence=f"{prefix}.evidence",
            state=f"{prefix}.state",
            dead_letters=f"{prefix}.dead-letters",
            checkpoints=f"{prefix}.checkpoints",
            activity=f"{prefix}.activity",
            budget=f"{prefix}.budget",
            rules=f"{prefix}.rules",
            lists=f"{prefix}.lists",
            answers=f"{prefix}.answers",
            findings=f"{prefix}.findings",
            incidents=f"{prefix}.incidents",
            processor_events=f"{prefix}.processor-events",
            scores=settings.scores_topic,
            source=settings.source_topic,
        )
        names = [name for name in astuple(topics) if name]
        if len(set(names)) < len(names):
            raise InputError("Two of the topic settings name the same topic.")
        return topics

    @property
    def incoming(self) -> str:
        """The topic where the user's transactions arrive."""
        return self.source or self.transactions
