"""Single checks of what the workers committed, for any test. The checker has the whole of them."""

import json
from bisect import bisect_left
from collections import Counter, defaultdict
from decimal import Decimal
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from streamcs.features.activity import Activity
from streamcs.features.entity_risk import EntityRisk
from streamcs.intake.stream_time import capped
from streamcs.policy.budget import ReviewBudget, SlotRequests
from streamcs.records.evidence import Evidence
from streamcs.records.transactions import Mark, Transactions
from streamcs.rules.facts import Vocabulary
from streamcs.rules.rule_file import RuleFile
from streamcs.scoring.scorer import Scorer
from streamcs_workers.kafka.records import Records
from streamcs_workers.messages.intake import TopicIntake
from streamcs_workers.messages.stored_batches import ENTITY_EVENTS, EVIDENCE, EXAMPLES
from streamcs_workers.rules.editor import Editor
from streamcs_workers.services.scorer.budget import SLOT_REQUESTS
from streamcs_workers.timing import wall_time


def lost_and_doubled(deployment, ids):
    logged = deployment.decisions()
    decided = Counter(logged.id.to_pylist())
    alerts = [
        (one.key.decode(), json.loads(one.value)["id"]) for one in deployment.read(deployment.topics.alerts)
    ]
    alerted = Counter(id for key, id in alerts if key == id)  # one under another's key is as good as lost
    return {
        "transactions lost": len(set(ids) - decided.keys()),
        "decisions doubled": decided.total() - len(decided),
        "alerts lost": len(set(logged[logged.alert].id.to_pylist()) - alerted.keys()),
        "alerts doubled": alerted.total() - len(alerted),
    }


def independent_benefit(deployment, frauds):
    """From the alert topic and `frauds`, which maps each id that ends up a fraud to its amount."""
    alerted = {alert["id"] for alert in deployment.messages(deployment.topics.alerts)}
    recovered = sum(Decimal(str(frauds[id])) for id in alerted & frauds.keys())
    return float(recovered - Decimal(str(deployment.settings.cost)) * len(alerted))


def ledgers_shown(labellers):
    """One for each partition, unless a labeller has yet to learn that it lost some."""
    return sum(labeller.exposition().count("streamcs_labels_read{") for labeller in labellers)


def ledger_benefit(labellers):
    def total(account):
        return sum(labeller.metric("ledger_money", account=account) for labeller in labellers)

    return total("recovered") - total("reversed") - total("cost")


def unlike_the_library(site):
    """How many logged decisions differ, in a feature, P or the outcome, from an undisturbed library run."""
    inputs = site.read(site.topics.transactions)
    evidence = site.batches(site.topics.evidence, EVIDENCE)
    return sum(differing(*pair) for pair in rerun(site, inputs, site.logged(), evidence, site.ensembles()))


def rerun(site, inputs, logged, evidence, ensembles):
    """Each logged batch, after the library's. That takes its ensemble, evidence and rules from the log."""
    schema = site.schema
    settings = site.settings
    offsets = [offset for offset, _ in evidence]
    bars = expected_bars(site) if settings.budget else {}
    editor = Editor(site.cluster)
    parsed = {}

    @cache
    def rulebook(version):
        published = editor.as_of(version)
        return RuleFile("", published.text).rulebook(Vocabulary(schema, settings), published.lists, [])

    raw_fields = tuple(name for _, stamp, _ in logged for name in rulebook(stamp.rules).fields)
    inputs = {(one.partition, one.value): one for one in reversed(inputs)}.values()  # a retry is not scored
    inputs = sorted(inputs, key=lambda one: one.offset)
    logged = without_corrections(logged)
    for partition in {record.partition for record in inputs}:
        records = Records.of(
            [
                (one.topic, partition, one.offset, one.timestamp, one.key, one.value)
                for one in inputs
                if one.partition == partition
            ]
        )
        parsed[partition], _ = TopicIntake(schema, settings, None, raw_fields).transactions(records)
    activity = expected_activity(site, parsed)
    for partition, rows in parsed.items():
        scorer = Scorer(schema, settings)
        if settings.budget:  # earlier releases gave each partition a share
            share, left_over = divmod(
                settings.budget.alerts, site.cluster.partitions(site.topics.transactions)
            )
            scorer.policy.budget.slots = share + (partition < left_over)
        learned = None
        for stamp, decisions in (batch[1:] for batch in logged if batch[0] == partition):
            if settings.budget and decisions.offset[-1] >= min(bars[partition], default=np.inf):
                scorer.policy.share_budget(AnsweredSlots(bars[partition]))
            seen = bisect_left(offsets, stamp.evidence_offset)
            if learned is None or seen < learned:  # a new owner can be behind the last
                risk = EntityRisk(schema, settings.time_to_mature)
                learned = 0
            if seen > learned:
                risk.learn(Evidence.concat([batch for _, batch in evidence[learned:seen]]))
            some = rows[: len(decisions)]
            rows = rows[len(decisions) :]
            learned = seen
            counted, activity[partition] = np.split(activity[partition], [len(some)])
            ensemble = ensembles[stamp.ensemble]
            at = decisions.scored_at[: len(some)]
            yield (
                scorer.score(
                    some,
                    ensemble,
                    risk,
                    at,
                    rulebook=rulebook(stamp.rules),
                    activity=counted.copy,
                    with_incidents=partial(with_logged_incidents, decisions[: len(some)]),
                ),
                decisions,
            )


def with_logged_incidents(logged, scored):
    """When a scorer hears of an incident is a matter of timing, so the P that it raised is taken as given."""
    if len(logged) != len(scored):
        return scored
    probability = np.maximum(scored.probability, logged.probability * (logged.lift > 0))
    return scored.having(probability=probability, lift=probability - scored.probability)


def without_corrections(logged):
    return [
        (at, stamp, some[~some.is_correction]) for at, stamp, some in logged if not some.is_correction.all()
    ]


class AnsweredSlots(NamedTuple):
    by_offset: dict

    def bars(self, requests):
        return np.array([self.by_offset.get(offset, np.inf) for offset in requests.offset.tolist()])


def expected_bars(site):
    """By partition and offset: what one budget, never restarted, answers to each first request for a slot."""
    budget = ReviewBudget(site.settings.budget)
    bars = defaultdict(dict)
    joined = set()
    for record in site.read(site.topics.budget):
        asker, arrays = SLOT_REQUESTS.unpack(record.value)
        if asker.joins:
            if asker.partition not in joined:
                budget.load(arrays)
            joined.add(asker.partition)
            continue
        requests = SlotRequests.of(arrays)
        new = requests[~np.isin(requests.offset, [*bars[asker.partition]])]
        bars[asker.partition].update(zip(new.offset.tolist(), budget.bars(new).tolist(), strict=True))
    return bars


def expected_activity(site, parsed):
    """The input's rows, each counted once. The topic gives only the order of their first events."""
    activity = Activity(site.schema)
    shared = site.batches(site.topics.activity, ENTITY_EVENTS)
    places = [(partition, offset) for partition, rows in parsed.items() for offset in rows.offset.tolist()]
    numbers = {place: number for number, place in enumerate(places)}
    order = [
        numbers[place]
        for place in dict.fromkeys(
            place
            for _, some in shared
            for place in zip(some.partition.tolist(), some.offset.tolist(), strict=True)
        )
    ]
    rows = Transactions.concat(list(parsed.values()))[np.array(order, int)]
    columns = np.full((len(places), activity.width), np.nan, np.float32)
    columns[order] = activity.observe(rows.entities, capped(rows.time, wall_time()), rows.amount)
    return dict(zip(parsed, np.split(columns, np.cumsum([*map(len, parsed.values())])), strict=False))


def differing(expected, decisions):
    if len(expected) != len(decisions):
        return len(decisions)
    # Timing decides whether a fallback came soon enough to withhold an alert.
    expected = expected.having(marks=expected.marks | (decisions.marks & np.uint16(Mark.WITHHELD)))
    same = (expected.probability == decisions.probability) & (expected.outcome == decisions.outcome)
    same &= expected.action == decisions.action
    return int((~(same & same_features(expected, decisions))).sum())


def same_features(one, other):
    numbers = (one.numbers == other.numbers) | (np.isnan(one.numbers) & np.isnan(other.numbers))
    return numbers.all(axis=1) & (one.categories == other.categories).all(axis=1)


def chunk_faults(site):
    """The faults, and the rows that the trainer was given."""
    examples = site.batches(site.topics.labelled, EXAMPLES)
    rows = sum(int(batch.is_row.sum()) for _, batch in examples)
    return gaps_in_chunks(examples, site.manifests(), site.settings), rows


def gaps_in_chunks(examples, manifests, settings):
    """Each manifest's offsets must stand after exactly the rows of its chunks: no gap, and no overlap."""
    is_row = np.concatenate([batch.is_row for _, batch in examples])
    faults = 0
    chunks = 0
    for manifest in manifests:
        ((offset, used),) = manifest.offsets
        before = sum(len(batch.at) for at, batch in examples if at < offset) + used
        faults += before != manifest.rows or manifest.chunks not in (chunks, chunks + 1)
        if manifest.chunks > chunks:
            faults += int(is_row[:before].sum()) != manifest.chunks * settings.rows_per_chunk
        faults += len(manifest.members) > settings.members_kept
        chunks = manifest.chunks
    return faults + (chunks != int(is_row.sum()) // settings.rows_per_chunk)
