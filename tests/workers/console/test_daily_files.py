"""What the console does to a state, and what the next `streamcs score` makes of it."""

import re
import shutil
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import streamcs
from streamcs.store.state_file import StateFile
from streamcs_workers.console.pages.wording import amount
from streamcs_workers.console.storage.keys import entities_named
from tests.harness.console import LocalConsole
from tests.harness.shop import KEY, RULES, load, score
from tests.states import logged, verdicts_in

BLOCKING = '[[rule]]\nname = "stolen"\nwhen = "card in @stolen"\naction = "review"\n'


def learned(path):
    """What a state has learned and booked: its entities' risk, its trainer's examples and its ledger."""
    engine = load(path).engine
    parts = (engine.entity_risk.arrays(), engine.trainer.arrays())
    as_bytes = [{name: np.asarray(array).tobytes() for name, array in arrays.items()} for arrays in parts]
    return *as_bytes, +engine.labeller.ledger.totals


def copy_with_labels(shop, folder, *labels):
    """The scored state, given these labels with no console."""
    detector = streamcs.Detector.load(shop.scored, hash_key=KEY)
    for id, is_fraud in labels:
        detector.label(id, fraud=is_fraud)
    detector.save(folder / f"{len(labels)}.state")
    return folder / f"{len(labels)}.state"


def based_on(client):
    return re.search(r'name="based_on" value="(\w+)"', client.get("/rules").text)[1]


def publish(client, text, base=None):
    return client.post("/rules", data={"text": text, "based_on": base or based_on(client), "reason": "Why."})


def test_a_verdict_counts_once_however_often_the_state_is_loaded_or_taken_back(console, shop, tmp_path):
    id = shop.reviews.id.iloc[-2]
    console.client("analyst").post("/verdicts", data=console.verdict_form([id], "fraud"))
    console.catch_up()
    with_label = copy_with_labels(shop, tmp_path, (id, True))
    without = copy_with_labels(shop, tmp_path)
    for path in (console.state, with_label, without):
        score(path, shop.tomorrow[:200])
    StateFile(console.state).undo()
    score(console.state, shop.tomorrow[:200])
    for path in (console.state, with_label, without):
        score(path, shop.tomorrow[200:])
    assert learned(console.state) == learned(with_label)
    assert all(ours != theirs for ours, theirs in zip(learned(console.state), learned(without), strict=True))


def test_undoing_a_verdict_that_was_taken_up_undoes_it_but_not_a_chargeback(console, shop):
    plain, charged_back = (payment for _, payment in shop.reviews[-3:-1].iterrows())
    analyst = console.client("analyst")
    form = console.verdict_form([plain.id, charged_back.id], "fraud")
    analyst.post("/verdicts", data=form)
    console.catch_up()
    score(console.state, shop.tomorrow[:20], [charged_back.id])
    assert load(console.state).engine.labeller.ledger.money("pending_recovered") == pytest.approx(
        plain.amount + charged_back.amount
    )

    analyst.post("/verdicts/undo", data=form)
    analyst.post("/verdicts", data=console.verdict_form([charged_back.id], "legitimate"))
    console.catch_up()
    next_ones = shop.tomorrow[20:22].assign(card=[plain.card, charged_back.card])
    score(console.state, next_ones)
    engine = load(console.state).engine
    assert engine.labeller.ledger.money("pending_recovered") == pytest.approx(charged_back.amount)
    rates = engine.log.batches[-1].numbers[-2:, engine.ensemble.layout.numbers.index("card@fraud_rate_30d")]
    assert np.nan_to_num(rates[0]) == pytest.approx(0, abs=1e-6) and rates[1] > 0.01
    assert "A chargeback came" in analyst.get(console.catch_up().path_of(charged_back.id)).text


def test_a_verdict_on_cases_in_the_queue_leaves_out_a_payment_that_came_after_the_page(console, shop):
    analyst = console.client("analyst")
    page = analyst.get("/").text
    case, seen = (re.search(rf'name="{name}" value="(-?\d+)"', page)[1] for name in ("case", "seen"))
    card = shop.reviews.groupby("card").risk.sum().idxmax()
    score(console.state, shop.tomorrow[:1].assign(id="latecomer", card=card, amount=2_000.0))
    console.catch_up()
    answer = analyst.post("/verdicts", data=console.verdict_form([], "legitimate", case=case, seen=seen))
    assert f"Marked {(shop.reviews.card == card).sum()} payment" in answer.text
    assert "Skip" in analyst.get(console.path_of("latecomer")).text


def test_a_masked_card_is_listed_from_its_case_and_the_next_day_hits_it(console, shop):
    admin = console.client("admin")
    card = shop.tomorrow.card.iloc[0]
    entity = entities_named(console.schema, card)[0]
    form = {"name": "stolen", "kind": 0, "entity": entity.hash, "days": 7}
    assert "No rule uses that list yet" in admin.post("/lists/add-entity", data=form).text
    assert "Did you mean" in admin.post("/lists/add-entity", data=form | {"name": "stolne"}).text
    assert "Published as version 3" in publish(admin, BLOCKING).text
    decisions = score(console.state, shop.tomorrow)
    assert set(decisions.id[decisions.rule == "stolen"]) == set(shop.tomorrow.id[shop.tomorrow.card == card])

    admin.post("/lists/change", data={"name": "stolen", "values": "another", "how": "add"})
    unseen = admin.post("/lists/roll-back", data={"name": "stolen", "version": 1, "seen": 3})
    assert "Someone has just changed @stolen" in unseen.text
    admin.post("/lists/roll-back", data={"name": "stolen", "version": 1, "seen": 4})
    assert "No list holds it" in admin.post("/lists/look-up", data={"value": card}).text


def test_two_peoples_edits_never_overwrite_each_other_unseen(console, shop):
    ana, ben = console.client("admin", "ana"), console.client("admin", "ben")
    base = based_on(ben)
    publish(ana, RULES.replace("900", "800"))
    conflict = publish(ben, RULES.replace("900", "700"), base)
    assert (
        conflict.status_code == 409
        and "amount &gt; 800" in conflict.text
        and "amount &gt; 700" in conflict.text
    )
    for path, form in (
        ("/rules/shadow", {"rule": "large", "is_shadow": True}),
        ("/rules/roll-back", {"version": 0}),
    ):
        assert "Someone changed the rules" in ben.post(path, data=form | {"based_on": base}).text
    assert "800" in load(console.state).engine.rulebook.text

    base = based_on(ben)
    score(console.state, shop.tomorrow, rules=shop.rules)
    assert publish(ben, RULES.replace("900", "700"), base).status_code == 409
    assert ben.get("/rules").text.count("Outside the console") == 2


def test_a_rule_that_is_published_during_a_run_outlasts_its_save_and_its_undoing(console, shop):
    admin = console.client("admin")
    before = logged(console.state, hash_key=KEY)
    with StateFile(console.state).locked():
        detector = streamcs.Detector.load(console.state, hash_key=KEY)
        detector.score(shop.tomorrow)
        admin.post("/rules/shadow", data={"rule": "large", "is_shadow": True, "based_on": based_on(admin)})
        admin.post("/lists/change", data={"name": "stolen", "values": "C1", "how": "add"})
    detector.save(console.state.with_name("a copy"))
    detector.save(console.state)
    for _ in range(2):
        rulebook = load(console.state).engine.rulebook
        assert rulebook.text == RULES + "shadow = true\n" and len(rulebook.lists.entries("stolen")) == 1
        StateFile(console.state).undo()
    StateFile(console.state).undo()
    assert logged(console.state, hash_key=KEY).id.equals(before.id)


def test_after_undo_and_a_corrected_amount_the_console_has_the_new_one(console, shop):
    day = shop.tomorrow.copy()
    id = day.id.iloc[3]
    score(console.state, day)
    console.catch_up()
    StateFile(console.state).undo()
    day.loc[day.id == id, "amount"] += 0.01
    score(console.state, day)
    assert amount(day.amount.iloc[3]) in console.catch_up().client("viewer").get(console.path_of(id)).text


def test_verdicts_that_a_state_has_lost_are_given_to_it_again(console, shop):
    ids = shop.reviews.id[:3]
    console.client("analyst").post("/verdicts", data=console.verdict_form(ids, "fraud"))
    console.catch_up()
    Path(shutil.copy(shop.scored, console.state.with_name("older"))).replace(console.state)
    assert not verdicts_in(console.state)
    console.catch_up()
    assert load(console.state).new_verdicts == 3


def test_a_draft_is_priced_by_the_labels_and_verdicts_that_there_are(console, shop):
    analyst = console.client("analyst")
    draft = '[[rule]]\nname = "odd"\nwhen = "amount == {}"\naction = "review"\nshadow = true\n'
    everything = np.append(shop.past.amount, shop.today.amount)
    payment = next(
        one for _, one in shop.approved.iterrows() if one.amount > 50 and sum(everything == one.amount) == 1
    )

    def added_benefit():
        table = analyst.post("/rules/price", data={"text": draft.format(payment.amount)}).text
        return re.findall(r'class="number[^>]*>([^<]*)</td>', table)

    assert added_benefit() == ["1", "0%", amount(-15)]
    analyst.post("/verdicts", data=console.verdict_form([payment.id], "fraud"))
    assert added_benefit() == ["1", "100%", amount(payment.amount - 15)]
    assert (
        "does not keep"
        in analyst.post("/rules/price", data={"text": RULES.replace("amount > 900", "email == 'a'")}).text
    )


def test_a_payment_that_was_declined_and_has_no_label_is_not_priced_as_honest(shop, state, closing, tmp_path):
    declining = RULES.replace('"review"', '"decline"').replace("900", "4000000")
    (tmp_path / "rules.toml").write_text(declining)
    detector = streamcs.Detector.load(state, hash_key=KEY, margin=0.3, rules=tmp_path / "rules.toml")
    detector.score(shop.tomorrow[:1].assign(amount=5e6))
    detector.save(state)
    analyst = closing(LocalConsole(state, hash_key=KEY)).catch_up().client("analyst")
    table = analyst.post("/rules/price", data={"text": declining}).text
    assert re.findall(r'class="number[^>]*>([^<]*)</td>', table) == ["1", "Not known yet", "0.00"]
    assert "1 of them are left out" in table


def test_the_money_is_the_ledgers(console, shop):
    frauds = shop.reviews[:5]
    analyst = console.client("analyst")
    analyst.post("/verdicts", data=console.verdict_form(frauds.id, "fraud"))
    console.catch_up()
    score(console.state, shop.tomorrow)
    console.catch_up()
    page = analyst.get("/money").text
    engine = load(console.state).engine
    ledger = engine.labeller.ledger
    estimated = ledger.estimated_benefit(engine.trainer.unconfirmed_fraud_ratios) - ledger.confirmed_benefit
    assert f'id="confirmed">{amount(frauds.amount.sum() - 5 * 15)}<' in page
    assert f'id="estimated">{amount(estimated)}<' in page and estimated
    assert f'id="expected">{amount(ledger.money("pending_expected"))}<' in page
    assert amount(engine.labeller.side_ledger.rules["large"]["added"] / 1e6) in page
    assert page.count("<polyline") == 3


def test_the_money_page_has_the_step_ups_rates_beside_the_settings(shop, state, closing):
    prices = {"margin": 0.3, "step_up_fee": 0.1, "step_up_stops": 0.9, "step_up_abandons": 0.1}
    detector = streamcs.Detector.load(state, hash_key=KEY, actions="step_up", **prices)
    decisions = detector.score(shop.tomorrow)
    challenged = decisions.id[decisions.action == "step_up"]
    detector.step_up_result(challenged, "passed")
    later = shop.tomorrow.time.max() + timedelta(days=4)
    detector.score(
        shop.tomorrow[-3:].assign(id=["x", "y", "z"], amount=1.0, time=later)
    )  # one would be a stray
    detector.save(state)
    viewer = closing(LocalConsole(state, hash_key=KEY)).catch_up().client("viewer")
    page = viewer.get("/money").text
    assert f"{len(challenged)} passed" in page and "where the settings say 90%" in page
    reviews = len(shop.reviews) + (decisions.action == "review").sum()  # by the rule
    assert f"with {reviews} payments" in viewer.get("/").text
