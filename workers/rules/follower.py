"""Keeps a worker's rules and lists up to date."""

import logging
from collections.abc import Callable

from streamcs.errors import FormatError, InputError
from streamcs.rules.facts import Vocabulary
from streamcs.rules.rule_file import RuleFile
from streamcs.rules.rulebook import Rulebook

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.reader import QUIET, Reader
from ..kafka.records import Records
from ..monitoring.metrics import RuleMetrics
from ..timing import wall_time
from .changes import Assembler, PublishedRules

_log = logging.getLogger(__name__)


class RuleFollower:
    """Reads the whole rules topic at the start, and its news at each `poll`."""

    def __init__(
        self, cluster: Cluster, features: FeatureSets, metrics: RuleMetrics, beat: Callable[[], None]
    ) -> None:
        self.published = PublishedRules()
        self.rulebook: Rulebook | None = None  # while there are no rules
        self._metrics = metrics
        self._vocabulary = Vocabulary(features.schema, cluster.settings)
        self._assembler = Assembler(features.layout.hash_check)
        self._compiled_from = ("", 0)  # the rules' text, and how many lists there were
        self._refused_rules = 0
        self._last_change_is_unreadable = False

        self._reader = Reader(cluster, cluster.topics.rules, beat, **QUIET)
        end = self._reader.ends()[0]
        for records in self._reader.read(0, 0, end):
            self._apply(records)
        self._reader.follow({0: end})
        self._refresh()

    def poll(self) -> None:
        if fetch := self._reader.poll().get(0):
            self._apply(fetch.records)
            self._refresh()

    def _apply(self, records: Records) -> None:
        for change in self._assembler.changes(records):
            self.published.apply(change, wall_time())
            self._last_change_is_unreadable = isinstance(change, FormatError)
            if self._last_change_is_unreadable:
                _log.error("Refused version %d of the rules and lists: %s.", self.published.version, change)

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
        """A rule that these settings cannot serve is left out, and the others go on."""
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
