"""Keeps a scorer's rules and lists up to date."""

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
from ..monitoring.metrics import ScorerMetrics
from ..timing import wall_time
from .changes import Assembler, Published

_log = logging.getLogger(__name__)


class RuleFollower:
    def __init__(
        self, cluster: Cluster, features: FeatureSets, metrics: ScorerMetrics, beat: Callable[[], None]
    ) -> None:
        self._reader, self._metrics = Reader(cluster, cluster.topics.rules, beat, **QUIET), metrics
        self._vocabulary = Vocabulary(features.schema, cluster.settings)
        self._assembler, self.published = Assembler(features.layout.hash_check), Published()
        self.rulebook: Rulebook | None = None
        self._compiled, self._refused, self._unreadable = ("", 0), 0, False
        end = self._reader.ends()[0]
        for records in self._reader.read(0, 0, end):
            self._apply(records)
        self._reader.follow({0: end})
        self._compile()

    def poll(self) -> None:
        if fetch := self._reader.poll().get(0):
            self._apply(fetch.records)
            self._compile()

    def _apply(self, records: Records) -> None:
        for change in self._assembler.changes(records):
            self.published.apply(change, wall_time())
            if isinstance(change, FormatError):
                _log.error("Refused version %d of the rules and lists: %s.", self.published.version, change)
            self._unreadable = isinstance(change, FormatError)

    def _compile(self) -> None:
        """A rule that these settings cannot serve is left out, and the others go on."""
        published, mistakes = self.published, list[str]()
        if (source := (published.text, len(published.lists))) != self._compiled:
            self._compiled = source
            try:
                rulebook = RuleFile("the rules", published.text).rulebook(
                    self._vocabulary, published.lists, mistakes
                )
                self.rulebook = rulebook if rulebook.rules else None
                _log.info("Scoring with %d rules, as of version %d.", len(rulebook.rules), published.version)
            except InputError as error:
                mistakes.append(f"version {published.version}, so the last good rules stay: {error}")
            for mistake in mistakes:
                _log.error("Refused %s", mistake)
            self._refused = len(mistakes)
        names = [rule.name for rule in self.rulebook.rules] if self.rulebook else []
        self._metrics.set_rules(published.version, names, self._refused + self._unreadable)
