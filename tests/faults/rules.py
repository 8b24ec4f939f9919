"""Changes the rules and lists during a fault run, and works out row by row what they should have done."""

import random
from collections import Counter
from functools import cache

from streamcs.features.featuriser import layout_of
from streamcs.rules.changes import Head, RuleChange
from streamcs_workers.rules.parts import messages_of
from tests import gains
from tests.faults import audit

BUSY = "merchant@distinct_card_1d"
# Each condition, and what it means for a record and the lists that hold it.
RULES = {
    "trusted": ("pass", "merchant in @trusted", lambda one, lists: "trusted" in lists),
    "stolen": ("decline", "card in @stolen", lambda one, lists: "stolen" in lists),
    "busy": ("step_up", f"{BUSY} > 6 and amount > 300", lambda one, _: one[BUSY] > 6 and one["amount"] > 300),
    "large": (
        "alert",
        "amount > 500 and channel != 'chip'",
        lambda one, _: one["amount"] > 500 and one["channel"] != "chip",
    ),
}
FIELDS = {"trusted": "merchant", "stolen": "card"}


class RuleTraffic:
    def __init__(self, site, seed):
        self._site = site
        self._random = random.Random(seed)
        self.texts = {"": []}
        self.published = []
        self.entries = {name: [] for name in FIELDS}

    def change(self, turn, records):
        """Every few turns, some value of the latest records joins a list, or an earlier one leaves it."""
        for name, field in FIELDS.items() if turn % 4 == 0 else ():
            entries = self.entries[name]
            is_added = not entries or self._random.random() < (0.9 if name == "stolen" else 0.3)
            value = self._random.choice(records)[field] if is_added else self._random.choice(entries)[0]
            entries.append((value, is_added))
            self._site.send(self._site.topics.lists, [{"list": name, "add" if is_added else "remove": value}])
        if turn % 15 == 0:
            self._publish([(name, self._random.random() < 0.2) for name in self._random.sample([*RULES], 4)])

    def _publish(self, rules):
        text = "".join(
            f'[[rule]]\nname = "{name}"\naction = "{RULES[name][0]}"\nwhen = "{RULES[name][1]}"\n'
            + "shadow = true\n" * is_shadow
            for name, is_shadow in rules
        )
        head = Head(at=0, hash_check=layout_of(self._site.schema).hash_check, text=text)
        for message in messages_of(RuleChange(head), self._site.topics.rules):
            self._site.producer.send(*message).get(120)
        self.texts[text] = rules
        self.published.append(text)


def ledger_shown(shown):
    return {(name, "added"): shown("rule_added_money", rule=name) for name in RULES} | {
        (name, kind): shown("rule_transactions", rule=name, kind=kind)
        for name in RULES
        for kind in ("hits", "right")
    }


def faults_in(outputs, traffic, site, expected, unknown, last, fell_back):
    """The rules topic gives only the order of the changes, and `expected` the features and the risks."""
    sent = {one["id"]: one for one in traffic.records}
    frauds = traffic.frauds
    settings = site.settings
    hashed = cache(site.schema.hasher.one)
    busy = layout_of(site.schema).numbers.index(BUSY)
    columns = expected.id, expected.numbers[:, busy], expected.probability, expected.action
    known = {id: facts for id, *facts in zip(*(column.tolist() for column in columns), strict=True)}
    versions = _versions(outputs.changes, traffic.rules.texts)
    named = {a["id"]: a.get("rule") for a in outputs.alerts}
    wrong_hits = 0
    wrong_names = 0
    ledger = Counter()
    for _, stamp, decisions in audit.without_corrections(outputs.logged):
        rules, lists = versions[stamp.rules]
        for id, logged in zip(decisions.id.to_pylist(), decisions.hits.to_pylist(), strict=True):
            count, probability, action = known[id]
            record = sent[id] | {BUSY: count}
            holding = [name for name in lists if hashed(record[FIELDS[name]]) in lists[name]]
            hits = {name: is_shadow for name, is_shadow in rules if RULES[name][2](record, holding)}
            wrong_hits += [*hits] != [hit["rule"] for hit in logged or ()]
            wrong_names += id in named and id not in fell_back and named[id] != _deciding(hits)
            for name, is_shadow in hits.items() if id not in unknown else ():
                switched = _action(_deciding(hits | {name: not is_shadow}))
                would = gains.ACTIONS[action]
                if switched != _action(_deciding(hits)):
                    would = switched or gains.best(probability, record["amount"], settings)
                as_it_was, if_switched = (
                    gains.exact_gain(one, id in frauds, record["amount"], settings)
                    for one in (gains.ACTIONS[action], would)
                )
                if id not in traffic.replies or traffic.replies[id][-1]["action"] == gains.ACTIONS[action]:
                    ledger[name, "added"] += if_switched - as_it_was if is_shadow else as_it_was - if_switched
                ledger[name, "hits"] += 1
                ledger[name, "right"] += (id in frauds) == (_action(name) != "approve")
    return {
        "changes to rules or lists lost or doubled": _wrong_changes(outputs.changes, traffic.rules, hashed),
        "decisions by stale rules": sum(
            len(some) for stamp, some in last if stamp.rules < len(outputs.changes)
        ),
        "rule hits wrong": wrong_hits,
        "alerts that name the wrong rule": wrong_names,
        "cents or counts wrong in the rules' ledger": sum(
            round(100 * abs(shown - float(ledger[key]))) for key, shown in outputs.rule_ledger.items()
        ),
    }


def _deciding(hits):
    return next((name for name, is_shadow in hits.items() if not is_shadow), None)


def _action(rule):
    word = rule and RULES[rule][0]
    return {"pass": "approve", "alert": "review"}.get(word, word)


def _versions(changes, texts):
    versions = [([], {})]
    for head, entries in changes:
        rules, lists = versions[-1]
        if head.list:
            held = dict.fromkeys(lists.get(head.list, ()), True)
            held |= zip(entries.key.tolist(), (entries.until > 0).tolist(), strict=True)
            lists = lists | {head.list: {key for key, is_held in held.items() if is_held}}
        versions.append((rules if head.list else texts[head.text], lists))
    return versions


def _wrong_changes(changes, sent, hashed):
    wrong = [head.text for head, _ in changes if not head.list] != sent.published
    for name, entries in sent.entries.items():
        stored = [
            entry
            for head, some in changes
            if head.list == name
            for entry in zip(some.key.tolist(), (some.until > 0).tolist(), strict=True)
        ]
        wrong += stored != [(hashed(value), is_added) for value, is_added in entries]
    return int(wrong)
