"""Keeps a worker's rules and lists up to date."""

import logging
from collections.abc import Callable, Iterable
from itertools import chain

from streamcs.errors import FormatError, InputError
from streamcs.rules.changes import PublishedRules, RuleChange
from streamcs.rules.facts import Vocabulary
from streamcs.rules.rule_file import RuleFile
from streamcs.rules.rulebook import Rulebook
from streamcs.schema import Schema
from streamcs.settings import Settings

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.reader import QUIET, Reader
from ..monitoring.metrics import RuleMetrics
from ..timing import wall_time
from .parts import Assembler

_log = logging.getLogger(__name__)


class RulesInUse:
    """Applies published changes as they come. A rule that these settings cannot serve is left out."""

    def __init__(self, schema: Schema, settings: Settings, metrics: RuleMetrics) -> None:
        self.published = PublishedRules()
        self.rulebook: Rulebook | None = None  # while there are no rules
        self._metrics = metrics
        self._vocabulary = Vocabulary(schema, settings)
        self._compiled_from = ("", 0)  # the rules' text, and how many lists there were
        self._refused_rules = 0
        self._last_change_is_unreadable = False

    def apply(self, changes: Iterable[RuleChange | FormatError]) -> None:
        for change in changes:
            self.published.apply(change, wall_time())
            self._last_change_is_unreadable = isinstance(change, FormatError)
            if self._last_change_is_unreadable:
                _log.error("Refused version %d of the rules and lists: %s.", self.published.version, change)
        self._refresh()

    def _refresh(self) -> None:
        """The rulebook sees a list's entries change by itself, but a new list may be one that it lacked."""
        source = (self.published.text, len(self.published.lists))
        if source != self._compiled_from:
            self._compiled_from = source
            self._compile()
        names = [rule.name for rule in self.rulebook.rules] if self.rulebook else []
        refused = self._refused_rules + self._last_change_is_unreadable
        self._metrics.set_rules(self.published.version, names, refused)

    def _compile(self) -> None:
        published = self.published
        mistakes: list[str] = []
        try:
            rulebook = RuleFile("the rules", published.text).rulebook(
                self._vocabulary, published.lists, mistakes
            )
        except InputError as error:
            mistakes.append(f"version {published.version}, so the last good rules stay: {error}")
        else:
            self.rulebook = rulebook if rulebook.rules else None
            _log.info("Scoring with %d rules, as of version %d.", len(rulebook.rules), published.version)
        for mistake in mistakes:
            _log.error("Refused %s", mistake)
        self._refused_rules = len(mistakes)


class RuleFollower(RulesInUse):
    """Reads the whole rules topic at the start, and its news at each `poll`."""

    def __init__(
        self, cluster: Cluster, features: FeatureSets, metrics: RuleMetrics, beat: Callable[[], None]
    ) -> None:
        super().__init__(features.schema, cluster.settings, metrics)
        self._assembler = Assembler(features.layout.hash_check)
        self._reader = Reader(cluster, cluster.topics.rules, beat, **QUIET)
        end = self._reader.ends()[0]
        self.apply(chain.from_iterable(map(self._assembler.changes, self._reader.read(0, 0, end))))
        self._reader.follow({0: end})

    def poll(self) -> None:
        if fetch := self._reader.poll().get(0):
            self.apply(self._assembler.changes(fetch.records))
