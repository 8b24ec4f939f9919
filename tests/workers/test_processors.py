"""Events from Stripe and Adyen, on both drivers, and the card networks' ratios."""

import json
import re
import time
from base64 import b64encode
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamcs.columns.units import DAY, SECOND
from streamcs.engine.engine import Engine
from streamcs.schema import Schema
from streamcs_workers.console.ratios import Month, ratios_in
from streamcs_workers.console.storage.disputes import Report
from streamcs_workers.gateway.inlet import Inlet
from streamcs_workers.gateway.pending_requests import RefusedRequest, RequestKind, as_records, of_kind
from streamcs_workers.kafka.records import Records
from streamcs_workers.messages.intake import TopicIntake
from streamcs_workers.processors import processors_of
from streamcs_workers.processors.events import Brand, EventKind, ProcessorEvent
from streamcs_workers.settings import WorkerSettings
from tests.harness.events import (
    ADYEN_KEY,
    STRIPE_SECRET,
    adyen_item,
    deliver,
    dispute,
    from_adyen,
    signed_by_stripe,
    stripe_event,
)
from tests.harness.processes import ROOT

SECRETS = {"stripe_webhook_secret": STRIPE_SECRET, "adyen_hmac_key": ADYEN_KEY}
WARNING = "radar.early_fraud_warning.created"


def stored(processor, request, **settings):
    """The events and the labels that a request leaves."""
    settings = WorkerSettings.of(SECRETS | settings)
    (its,) = (one for one in processors_of(settings) if one.name == processor)
    schema = Schema.of(settings)
    body, headers = request
    requests = Inlet(its, schema.id, learns_from_tests=settings.test_events == "learn").requests_for(
        headers, body
    )
    labels, refused = TopicIntake(schema, settings, print).labels(
        as_records(of_kind(RequestKind.LABEL, requests))
    )
    assert not refused.rejects
    return [ProcessorEvent.unpack(one.body) for one in of_kind(RequestKind.PROCESSOR_EVENT, requests)], labels


@pytest.mark.parametrize(
    ("event", "kind"),
    [
        (dispute("du_1", charge="ch_1"), EventKind.FRAUD_DISPUTE),
        (dispute("du_1", status="won", type="closed", charge="ch_1"), EventKind.FRAUD_DISPUTE),
        (dispute("du_1", status="a_new_status", type="updated", charge="ch_1"), EventKind.FRAUD_DISPUTE),
        (dispute("du_1", status="warning_needs_response", charge="ch_1"), EventKind.FRAUD_INQUIRY),
        (dispute("du_1", "duplicate", charge="ch_1"), EventKind.OTHER_DISPUTE),
        (dispute("du_1", "duplicate", "warning_closed", charge="ch_1"), None),
        (stripe_event(WARNING, "issfr_1", charge="py_1", fraud_type="misc"), EventKind.FRAUD_REPORT),
        (
            stripe_event("refund.created", "re_1", reason="fraudulent", payment_intent="pi_1"),
            EventKind.FRAUD_REFUND,
        ),
        (stripe_event("refund.created", "re_1", reason="requested_by_customer", charge="ch_1"), None),
        (
            stripe_event("review.closed", "prv_1", closed_reason="refunded_as_fraud", payment_intent="pi_1"),
            EventKind.FRAUD_REFUND,
        ),
        (stripe_event("review.closed", "prv_1", closed_reason="approved", charge="ch_1"), None),
        ({"type": "v2.core.event_destination.ping"}, None),
    ],
)
def test_what_each_of_stripes_events_means(event, kind):
    events, labels = stored("stripe", signed_by_stripe(event))
    assert [one.kind for one in events] == [kind] * bool(kind)
    assert len(labels) == (kind not in (None, EventKind.OTHER_DISPUTE))


def test_each_of_adyens_items_is_read_by_its_code():
    items = [
        adyen_item("NOTIFICATION_OF_FRAUD", "F1", "P1", merchantReference="order é:1"),
        adyen_item("CHARGEBACK", "D2", "P2", " 10.4", paymentMethod="visadebit"),
        adyen_item("NOTIFICATION_OF_CHARGEBACK", "D3", "P3", "4837", merchantReference=" "),
        adyen_item("CHARGEBACK", "D4", "P4", "13.1"),
        adyen_item("CHARGEBACK_REVERSED", "D2", "P2", "10.4"),
        adyen_item("A_NEW_CODE", "X", ""),
    ]
    events, labels = stored("adyen", from_adyen(*items))
    assert [(one.kind, one.payment_ids, one.brand) for one in events] == [
        (EventKind.FRAUD_REPORT, ("P1", "order é:1"), Brand.MASTERCARD),
        (EventKind.FRAUD_DISPUTE, ("P2",), Brand.VISA),
        (EventKind.FRAUD_DISPUTE, ("P3",), Brand.MASTERCARD),
        (EventKind.OTHER_DISPUTE, ("P4",), Brand.MASTERCARD),
    ]
    assert labels.time.tolist() == [int(datetime(2026, 1, 2, 2, 4, 5, tzinfo=UTC).timestamp()) * SECOND] * 4


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "id": "order.id",
            "label": "reason",
            "fraud_value": "F",
            "label_id": "of",
            "time_format": "%d.%m.%Y",
        },
    ],
)
def test_a_label_is_fraud_at_its_own_time_whatever_the_settings_unless_it_is_a_test(settings):
    event = dispute("du_1", created=1_700_000_000, charge="ch_1", metadata={"order_id": "17"})
    _, labels = stored("stripe", signed_by_stripe(event), **settings)
    assert (labels.label.tolist(), labels.time.tolist()) == ([2, 2], [1_700_000_000 * SECOND] * 2)
    as_test = signed_by_stripe(event | {"livemode": False})
    assert len(stored("stripe", as_test, **settings)[1]) == 0
    assert len(stored("stripe", as_test, test_events="learn", **settings)[1]) == 2


def badly_signed():
    event = dispute("du_bad", charge="T0")
    body, headers = signed_by_stripe(event)
    good, forged = (
        adyen_item("NOTIFICATION_OF_FRAUD", "F1", "T0"),
        adyen_item("NOTIFICATION_OF_FRAUD", "F2", "T0", key="00"),
    )
    yield "stripe", signed_by_stripe(event, "whsec_another")
    yield "stripe", signed_by_stripe(event, at=int(time.time()) - 301)
    yield "stripe", (body + b" ", headers)
    yield "stripe", (body, {})
    yield "stripe", (body, {"Stripe-Signature": "t=,v1="})
    yield "adyen", from_adyen(good, forged)
    yield (
        "adyen",
        from_adyen({"NotificationRequestItem": good["NotificationRequestItem"] | {"additionalData": {}}}),
    )
    yield "adyen", from_adyen()
    yield "adyen", (b"\xff[", {})


def test_either_secret_will_do_while_stripes_is_replaced_and_adyens_password_is_checked():
    body, headers = signed_by_stripe(dispute("du_1", charge="ch_1"))
    assert stored("stripe", (body, {"Stripe-Signature": "v1=00," + headers["Stripe-Signature"]}))[0]
    body, _ = from_adyen(adyen_item("NOTIFICATION_OF_FRAUD", "F1", "P1"))
    assert stored(
        "adyen", (body, {"Authorization": f"Basic {b64encode(b'a:b').decode()}"}), adyen_auth="a:b"
    )[0]
    with pytest.raises(RefusedRequest):
        stored("adyen", (body, {}), adyen_auth="a:b")


EVENTS_OF_ONE_PAYMENT = [
    dispute("du_1", "general", "warning_needs_response", charge="ch_1", payment_intent="pi_1"),
    dispute("du_1", type="updated", charge="ch_1", payment_intent="pi_1"),
    dispute("du_1", type="closed", status="won", charge="ch_1", payment_intent="pi_1"),
    dispute("du_2", "product_not_received", charge="ch_1", payment_intent="pi_1"),
    stripe_event(WARNING, "issfr_1", time.time() - 3_600, charge="ch_1", payment_intent="pi_1"),
    stripe_event("refund.created", "re_1", reason="requested_by_customer", payment_intent="pi_1"),
]


@given(st.data())
def test_one_payments_events_end_the_same_in_any_order_and_however_often(data):
    chosen = data.draw(st.sets(st.integers(0, len(EVENTS_OF_ONE_PAYMENT) - 1), min_size=1))
    repeats = data.draw(st.lists(st.sampled_from(sorted(chosen)), max_size=4))
    settings = WorkerSettings.of({"time": "time", "base_rate": 0.5, "maturity": "1d", "hash_key": "key"})
    engine = Engine(settings)
    record = json.dumps({"id": "pi_1", "time": time.time() - 7_200, "amount": 500}).encode()
    now = int(time.time()) * SECOND
    for step in data.draw(st.permutations([*sorted(chosen), *repeats, "paid"])):
        now += data.draw(st.sampled_from([SECOND, DAY // 4]))
        if step == "paid":
            payment, _ = TopicIntake(engine.schema, settings, print).transactions(Records.of_values([record]))
            engine.score(payment, np.array([now]))
        elif labels := stored("stripe", signed_by_stripe(EVENTS_OF_ONE_PAYMENT[step]), hash_key="key")[1]:
            engine.receive(labels.having(at=np.full(len(labels), now)))
    engine.advance(now + 2 * DAY)
    ledger = engine.labeller.ledger
    is_fraud = not chosen.isdisjoint({1, 2, 4})
    assert (ledger.totals["frauds"], ledger.money("recovered"), ledger.money("cost")) == (
        is_fraud,
        500 * is_fraud,
        90,
    )


def test_events_become_labels_and_ratios_and_a_bad_signature_leaves_nothing(either_driver):
    random = np.random.default_rng(0)
    now = time.time()
    this_month = Month.of(int(now // 86_400))
    start, turn = this_month.before.before.first * 86_400, this_month.first * 86_400
    times = np.sort([start, *random.uniform(start, turn, 70), turn - 1, turn, *random.uniform(turn, now, 20)])
    paid = pd.DataFrame(
        {"id": [f"T{n}" for n in range(len(times))], "time": times.astype(int), "amount": 500}
    )
    paid["brand"] = random.choice(["visa", "mastercard", "amex"], len(paid))
    shop = either_driver(base_rate=0.5, categories=["brand"], **SECRETS).start("--deadline", "30s")
    for record in paid.to_dict("records"):
        shop.pay(record)
    for processor, request in badly_signed():
        assert deliver(shop, processor, request) == 401

    told = paid[1:].sample(40, random_state=0)
    told["kind"] = random.choice(["fraudulent", "duplicate", "warning"], len(told))
    told["at"] = np.maximum(told.time, random.choice([turn - 1, turn, turn - 9 * 86_400], len(told)))
    for one in pd.concat([told, told[:10]]).sample(frac=1, random_state=1).itertuples():
        ids = {"charge": f"ch_{one.id}", "payment_intent": one.id}
        event = dispute(f"du_{one.id}", one.kind, brand=one.brand, created=one.at, **ids)
        if one.kind == "warning":
            event = stripe_event(WARNING, f"issfr_{one.id}", one.at, **ids)
        assert deliver(shop, "stripe", signed_by_stripe(event)) == 200
    assert (
        deliver(
            shop,
            "adyen",
            from_adyen(
                adyen_item(
                    "CHARGEBACK", "<b>D1", "no such payment", "10.4", eventDate="", paymentMethod="amex"
                )
            ),
        )
        == 200
    )
    assert deliver(shop, "stripe", signed_by_stripe(dispute("du_test", charge="T0", livemode=False))) == 200
    shop.reaches(500 * (told.kind != "duplicate").sum(), "ledger_money", account="pending_recovered")

    def of(month, times):
        return times.between(month.first * 86_400, month.end * 86_400, "left")

    def expected(month):
        reports = told[of(month, told["at"])]
        visa, mastercard = (reports.kind[reports.brand == brand] for brand in ("visa", "mastercard"))
        of_visa = (of(month, paid.time) & (paid.brand == "visa")).sum()
        of_mastercard = (of(month.before, paid.time) & (paid.brand == "mastercard")).sum()
        vamp = (visa != "warning").sum() + (reports.kind == "warning").sum()  # a warning names no brand
        counts = [
            (vamp, of_visa),
            ((mastercard != "warning").sum(), of_mastercard),
            ((mastercard == "fraudulent").sum(), of_mastercard),
        ]
        return [(str(part), str(whole), f"{part / whole:.2%}") for part, whole in counts]

    console = shop.console().has_indexed(len(paid))
    viewer = console.client("viewer")
    row = r'"number">(\d+)</td>\s*<td class="number">(\d+)</td>\s*<td class="number"><strong>([\d.]+%)'
    console.until(
        lambda: (
            len(re.findall("Stripe du_|Stripe issfr|Adyen &lt;b&gt;D1", viewer.get("/disputes").text)) == 1
        ),
        "the matches",
    )
    page = viewer.get("/disputes").text
    assert re.findall(row, page) == expected(this_month) + expected(this_month.before)
    assert "no such payment" in page and "du_bad" not in page
    exported = re.findall(r'network_ratio{programme="\w+"} (\S+)', console.metrics())
    assert [f"{float(value):.2%}" for value in exported] == [ratio for *_, ratio in expected(this_month)]


def test_without_its_secret_a_route_does_not_exist(either_driver):
    shop = either_driver(stripe_webhook_secret=STRIPE_SECRET).start(stages=())
    assert deliver(shop, "stripe", signed_by_stripe({"type": "ping"})) == 200
    assert deliver(shop, "adyen", from_adyen(adyen_item("NOTIFICATION_OF_FRAUD", "F1", "P1"))) == 404


def test_a_ratio_heads_for_what_the_reports_still_to_come_make_it():
    """Each day has 1,000 payments, of which 5 are disputed 10 days later, and 5 after 20."""
    month = Month.of(20_000)
    now = (month.first + 12) * DAY
    paid = {day: {Brand.UNKNOWN: 1_000} for day in range(month.first - 90, month.first + 12)}

    def vamp(attack=0):
        delays = [(day, delay) for day in paid for delay in (10, 20) * 5] + [(month.first, 10)] * attack
        reports = [
            Report(
                ProcessorEvent(
                    processor="stripe",
                    kind=EventKind.FRAUD_DISPUTE,
                    reference=str(number),
                    payment_ids=(),
                    at=(day + delay) * DAY,
                ),
                day * DAY,
            )
            for number, (day, delay) in enumerate(delays)
            if (day + delay) * DAY < now
        ]
        return ratios_in(month, now, reports, paid, {"vamp_reports": 100})[0]

    assert (vamp().value, vamp().heading, vamp().is_over) == (0.01, pytest.approx(0.01, rel=0.03), False)
    at_the_usual_pace = (10 * 31 + 150) / 31_000
    assert vamp(attack=150).is_over and vamp(attack=150).heading > 1.2 * at_the_usual_pace
    assert not vamp().is_of_its_brand and ratios_in(month, now, [], paid, None) == []


def test_the_golden_event_opens():
    event = ProcessorEvent.unpack((ROOT / "tests/golden/0.4/processor-event.json").read_bytes())
    assert (event.kind, event.payment_ids, event.brand) == (
        EventKind.FRAUD_DISPUTE,
        ("ch_1", "pi_1"),
        Brand.VISA,
    )
