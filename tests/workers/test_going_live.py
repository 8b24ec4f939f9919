"""docs/going-live.md, command by command, from an empty broker and a file with emails and card numbers."""

import re
import shlex
from itertools import count

import pytest

from streamcs.simulator import simulate
from tests.faults import audit
from tests.harness.deployment import Deployment
from tests.harness.processes import ROOT

PAST = 26_500


def card_number(serial):
    """A Visa number with the right check digit."""
    digits = f"400000{serial:09d}"
    doubled = sum(sum(divmod(2 * int(digit), 10)) for digit in digits[::2])
    return digits + str(-(doubled + sum(map(int, digits[1::2]))) % 10)


def commands():
    blocks = re.findall(r"^```sh\n(.*?)^```$", (ROOT / "docs/going-live.md").read_text(), re.M | re.S)
    return [shlex.split(line, comments=True)[1:] for line in "".join(blocks).splitlines()]


@pytest.mark.kafka
def test_the_page_leads_to_alerts_a_new_member_and_a_booked_benefit(brokers, tmp_path, few_trees):
    payments = simulate(days=52, per_day=600)
    payments["is_fraud"] |= payments.amount > 500  # the last eight days have too few frauds for a sure profit
    serials = dict(zip(payments.card.unique(), count(1)))
    payments["email"] = payments.card.map(lambda card: f"customer{serials[card]}@example.com")
    payments["card"] = payments.card.map(lambda card: card_number(serials[card]))
    recent = payments[PAST:]
    frauds = dict(recent[recent.is_fraud == 1][["id", "amount"]].values)

    with Deployment(brokers, tmp_path, partitions=0, hash_key=None, chunk_size=4000) as site:
        (site.folder / "streamcs.toml").unlink()
        variables = {f"STREAMCS_{key.upper()}": str(value) for key, value in site.values.items() if value}
        variables["XDG_CONFIG_HOME"] = str(tmp_path / "config")
        payments[:PAST].to_csv(site.folder / "payments.csv", index=False)
        recent.to_csv(site.folder / "recent.csv", index=False)
        printed = ""
        for command, *arguments in commands():
            if command == "run":
                run = site.start(command, *arguments, **variables, STREAMCS_MATURITY="2s").ready()
                run.reaches(1, "trainer_active").until(
                    lambda run=run: "labeller: Owns" in run.log, "the labeller"
                )
                continue
            if "--start-over" in arguments:
                run.stop()
                arguments.append("--yes")
            done = site.run(command, *arguments, **variables)
            printed += done.stdout + done.stderr
            if command == "replay":
                run.reaches(len(recent), "ledger_transactions", kind="transactions")
                run.reaches(len(frauds), "labels").reaches_at_least(1, "members_published_total")
                assert run.metric("cold_start_transactions_total") == run.metric("dead_letters_total") == 0
                benefit = audit.ledger_benefit([run])
                assert benefit == pytest.approx(audit.independent_benefit(site, frauds), abs=0.005)
                assert benefit > 0

        alerts = site.read(site.topics.alerts)
    assert b'"reasons":[{' in alerts[0].value and "FIX" not in printed and "ERROR" not in run.log
    assert str(tmp_path / "config/streamcs/hash.key") in printed
    shown = printed + run.log + "".join(alert.value.decode() for alert in alerts)
    assert not re.search(r"\b400000\d{10}\b|customer\d+@", shown)
