"""Works out from a run's input what the workers should have written, and counts where they did not.

From the product it takes only what timing decides: the order in which records met a scorer, and which
members, rules and incidents and how much evidence each batch saw. Those are checked too.
"""

import base64
import json
import time
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from functools import cache

import numpy as np

from streamcs.records.decisions import Decisions
from streamcs.records.examples import Examples
from streamcs_workers.messages.stored_batches import EVIDENCE, EXAMPLES
from streamcs_workers.rules.editor import Editor
from tests import gains
from tests.faults import audit, rules
from tests.harness.processes import wait_for

from . import incidents

LAST = 200  # transactions that are sent when all else is done, and so must see all that was learned
STALE_SECONDS = 90
_MONEY = ("recovered", "reversed", "cost", "missed", "perfect")
_COUNTS = ("transactions", "frauds", "alerts", "caught", "unknown")
_RESULTS = ("passed", "failed", "abandoned")


@dataclass
class Outputs:
    inputs: list  # the records of the scorers' topic
    logged: list  # each batch's partition, stamp and decisions
    alerts: list
    evidence: list  # each batch's offset, and the batch
    examples: list
    dead_letters: list
    manifests: list
    ensembles: dict
    ledger: dict
    changes: list  # of the rules and lists
    rule_ledger: dict
    incidents: list
    learned: tuple  # the latest version, and the end of the evidence, before the last transactions


def conclude(site, traffic, labellers, settle=lambda: None, say=lambda text: None, seconds=180):
    """End the traffic, let the workers finish, send the last transactions, and read all that was written."""

    def shown(name, **labels):
        return sum(labeller.metric(name, **labels) for labeller in labellers)

    def is_done():
        settle()
        chunks = max((manifest.chunks for manifest in site.manifests()), default=0)
        return (
            audit.ledgers_shown(labellers) == site.cluster.partitions(site.topics.decisions)
            and shown("ledger_transactions", kind="transactions")
            + shown("ledger_transactions", kind="unknown")
            >= len(traffic.records)
            and shown("labels") >= len(traffic.labels)
            and chunks >= len(traffic.records) // site.settings.rows_per_chunk
            and not any(incidents.faults_in(incidents.read(site), traffic, site.schema.hasher.one).values())
        )

    def finish():
        try:
            wait_for(is_done, "the workers to finish", seconds)
        except TimeoutError as error:
            say(f"{error}; checking what there is")

    traffic.stop()
    finish()
    evidence = site.read(site.topics.evidence)
    learned = site.manifests()[-1].version, evidence[-1].offset + 1 if evidence else 0
    time.sleep(2)
    traffic.send(LAST, is_clean=True)
    finish()
    return Outputs(
        site.read(site.topics.transactions),
        site.logged(),
        site.messages(site.topics.alerts),
        site.batches(site.topics.evidence, EVIDENCE),
        site.batches(site.topics.labelled, EXAMPLES),
        site.messages(site.topics.dead_letters),
        site.manifests(),
        site.ensembles(),
        {account: shown("ledger_money", account=account) for account in _MONEY}
        | {kind: shown("ledger_transactions", kind=kind) for kind in _COUNTS}
        | {result: shown("step_up_results", result=result) for result in _RESULTS}
        | {action: shown("action_transactions", action=action, kind="mature") for action in gains.ACTIONS[1:]}
        | {"labels": shown("labels"), "confirmed": shown("action_money", account="confirmed")},
        Editor(site.cluster).history,
        rules.ledger_shown(shown),
        incidents.read(site),
        learned,
    )


def faults_in(outputs, traffic, site):
    sent = {record["id"]: record for record in traffic.records}
    settings = site.settings
    pairs = list(audit.rerun(site, outputs.inputs, outputs.logged, outputs.evidence, outputs.ensembles))
    expected = Decisions.concat([expected for expected, _ in pairs])
    chosen = dict(zip(expected.id.to_pylist(), np.take(gains.ACTIONS, expected.action).tolist(), strict=True))
    told = {id: replies[-1]["action"] for id, replies in traffic.replies.items()}
    actions = chosen | told
    unknown = _unknown(traffic, actions)
    due = Counter((id, action) for id, action in actions.items() if action != "approve")
    raised = Counter((alert["id"], alert["action"]) for alert in outputs.alerts)
    first_tries = audit.without_corrections(outputs.logged)
    decided = Counter(id for *_, decisions in first_tries for id in decisions.id.to_pylist())
    copies = Counter(record.value for record in outputs.inputs)
    fell_back = {id for id, replies in traffic.replies.items() if any(reply["fallback"] for reply in replies)}
    fell_back |= {
        id for *_, some in outputs.logged for id in some[some.is_correction].id.to_pylist()
    } & told.keys()
    by_model = [alert for alert in outputs.alerts if "rule" not in alert and alert["id"] not in fell_back]
    # Such a payment may have had one alert for each action that stood for a while.
    allowed = due | Counter((id, action) for id in fell_back for action in gains.ACTIONS[1:])
    per_day = Counter(sent[alert["id"]]["time"][:10] for alert in by_model if alert["action"] == "review")
    return {
        "records changed on their way": sum(
            copies[json.dumps(one).encode()] != 1 for one in traffic.records if one["id"] not in told
        ),
        "answers unlike the decisions": sum(
            reply["action"] != chosen.get(id)
            for id, replies in traffic.replies.items()
            for reply in replies
            if not reply["fallback"]
        ),
        "logs or examples unlike what was told": _unlike_what_was_told(outputs, told, site.schema.hasher.one),
        "transactions lost": len(sent.keys() - decided.keys()),
        "decisions doubled": (decided - Counter(sent.keys())).total(),
        "decisions unlike an undisturbed run's": sum(audit.differing(*pair) for pair in pairs),
        "decisions by a stale ensemble": _by_stale_ensembles(outputs, traffic),
        "decisions on stale evidence": sum(
            len(decisions)
            for stamp, decisions in _last(outputs, traffic)
            if stamp.evidence_offset < outputs.learned[1]
        ),
        "alerts lost": (due - raised).total(),
        "alerts doubled or undue": (raised - allowed).total(),
        "alerts that break the cost rule": sum(
            _breaks_the_cost_rule(alert, sent[alert["id"]]["amount"], settings) for alert in by_model
        ),
        "alerts over the budget": sum(max(0, count - settings.budget.alerts) for count in per_day.values()),
        "dead letters wrong": _unlike(
            Counter(letter["value"] and base64.b64decode(letter["value"]) for letter in outputs.dead_letters),
            Counter(traffic.poison),
        ),
        "evidence wrong": _wrong_evidence(outputs, traffic, unknown, site.schema.hasher.one),
        **_wrong_examples(outputs, traffic, expected, site.schema.hasher.one),
        "gaps or overlaps in chunks": audit.gaps_in_chunks(outputs.examples, outputs.manifests, settings),
        "members short of k": min(settings.members_kept, len(sent) // settings.rows_per_chunk)
        - len(outputs.manifests[-1].members),
        **rules.faults_in(outputs, traffic, site, expected, unknown, _last(outputs, traffic), fell_back),
        **incidents.faults_in(outputs.incidents, traffic, site.schema.hasher.one),
        "cents or counts wrong in the ledger": _wrong_ledger(
            outputs.ledger, traffic, actions, unknown, settings
        ),
    }


def _unlike_what_was_told(outputs, told, hashed):
    """The last word on each of the callers' payments, in the log and to the trainer."""
    wrong = 0
    for batches in ([some for *_, some in outputs.logged], [some for _, some in outputs.examples]):
        last = {}
        for batch in batches:
            last.update(
                zip(batch.id_hash.tolist(), np.take(gains.ACTIONS, batch.action).tolist(), strict=True)
            )
        wrong += sum(last.get(hashed(id)) != action for id, action in told.items())
    return wrong


def _unknown(traffic, actions):
    """The ids with no label, whose payments may have been stopped."""
    labelled = traffic.last("is_fraud")
    results = traffic.last("step_up_result")
    return {
        id
        for id, action in actions.items()
        if id not in labelled
        and (action == "decline" or (action == "step_up" and results.get(id) != "passed"))
    }


def _breaks_the_cost_rule(alert, amount, settings):
    """Only a review may give way, and then to the best of the rest."""
    choices = [gains.best(alert["probability"], amount, settings, without) for without in (None, "review")]
    return alert["action"] not in choices


def _unlike(one, other):
    return sum(abs(one[key] - other[key]) for key in one.keys() | other.keys())


def _last(outputs, traffic):
    ids = {record["id"] for record in traffic.records[-LAST:]}
    return [(stamp, some) for _, stamp, some in outputs.logged if ids.intersection(some.id.to_pylist())]


def _by_stale_ensembles(outputs, traffic):
    def number(version):
        return 0 if version == "base-rate" else int(version.rpartition("-")[2])

    def newest(by):
        return max((number(one.version) for one in outputs.manifests if one.trained_at < by), default=0)

    slow = (
        some
        for _, stamp, some in outputs.logged
        if number(stamp.ensemble) < newest(some.scored_at[0] / 1e6 - STALE_SECONDS)
    )
    last = (
        some
        for stamp, some in _last(outputs, traffic)
        if number(stamp.ensemble) < max(1, number(outputs.learned[0]))
    )
    return sum(map(len, [*slow, *last]))


def _wrong_evidence(outputs, traffic, unknown, hashed):
    """All told, each transaction that is not unknown speaks once, for or against its card and merchant."""
    frauds = traffic.frauds
    said = Counter()
    for _, batch in outputs.evidence:
        for label, changes in enumerate((batch.legitimate, batch.fraud)):
            for entities, amount, change in zip(
                batch.entities.tolist(), batch.amount.tolist(), changes.tolist(), strict=True
            ):
                said[*entities, amount, label] += change
    hashed = cache(hashed)
    due = (
        (hashed(one["card"]), hashed(one["merchant"]), one["amount"], one["id"] in frauds)
        for one in traffic.records
        if one["id"] not in unknown
    )
    return _unlike(said, Counter(due))


def _wrong_examples(outputs, traffic, expected, hashed):
    """Each is a row once, every word on it has the features that it was due, and the last word is true."""
    examples = Examples.concat([batch for _, batch in outputs.examples])
    frauds = traffic.frauds
    ids = {hashed(record["id"]): record["id"] for record in traffic.records}
    rows = {id: row for row, id in enumerate(expected.id_hash.tolist())}
    due = expected[np.array([rows.get(id, 0) for id in examples.id_hash.tolist()])]
    last_word = dict(zip(examples.id_hash.tolist(), examples.fraud.tolist(), strict=True))
    return {
        "examples lost or doubled": _unlike(
            Counter(examples.id_hash[examples.is_row].tolist()), Counter(ids.keys())
        ),
        "examples with wrong features": int(
            (~audit.same_features(examples, due) | (examples.amount != due.amount)).sum()
        ),
        "examples with the wrong label": sum(
            last_word.get(key, False) != (id in frauds) for key, id in ids.items()
        ),
    }


def _wrong_ledger(ledger, traffic, actions, unknown, settings):
    frauds = traffic.frauds
    labelled = traffic.last("is_fraud")
    results = traffic.last("step_up_result")
    money = Counter()
    counts = Counter(labels=len(traffic.labels), unknown=len(unknown))
    for record in traffic.records:
        id = record["id"]
        amount = Decimal(str(record["amount"]))
        action = actions.get(id, "approve")
        result = results.get(id) if action == "step_up" else None
        counts.update([action, result])
        if id in unknown:
            continue
        is_fraud = id in frauds
        gain = gains.exact_gain(action, is_fraud, amount, settings)
        fee = -gains.exact_gain(action, False, 0, settings)
        if result:  # it is known whether this one was stopped
            gain = (
                gains.exact_gain("approve" if result == "passed" else "decline", is_fraud, amount, settings)
                - fee
            )
        saved = (gain + fee) * is_fraud
        money.update(recovered=saved, cost=saved - gain, missed=amount * is_fraud - saved)
        money["perfect"] += gains.exact_gain(
            gains.best(is_fraud, amount, settings), is_fraud, amount, settings
        )
        money["confirmed"] += gain * bool(result or (id in labelled and action != "step_up"))
        counts.update(transactions=1, frauds=is_fraud, alerts=action != "approve", caught=saved > 0)
    shown = ledger | {"recovered": ledger["recovered"] - ledger["reversed"]}
    cents = sum(round(100 * abs(shown[name] - float(total))) for name, total in money.items())
    counted = (*_COUNTS, *_RESULTS, *gains.ACTIONS[1:], "labels")
    return cents + sum(abs(shown[name] - counts[name]) for name in counted)
