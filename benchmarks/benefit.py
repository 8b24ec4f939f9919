"""Money saved: against the peers, without each part of the learner, across sites, and under a budget."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks import learners
from benchmarks.data import drive
from benchmarks.measuring import show
from streamcs.columns.units import DAY
from streamcs.features import evidence, fraud_rates, velocity
from streamcs.features.featuriser import layout_of
from streamcs.learning import boosting, memory

SITES = 8
_HEADINGS = ("Share", "In the last month", "At cost 10", "Calibration")


def with_chargebacks(dataset):
    """streamcs beside the tuned refit and the papers' recipe."""
    dataset = dataset.with_chargebacks
    ours, paper = dataset.run, dataset.but(preset="paper").run
    refit, refit_seconds = dataset.refitted(ours.settings.seed)
    rows = [
        ("streamcs", *_figures(dataset, ours.decisions.probability), f"{ours.training_seconds:.0f}"),
        ("The refit", *_figures(dataset, refit), f"{refit_seconds:.0f}"),
        (
            "`--preset paper`",
            *_figures(dataset, paper.decisions.probability),
            f"{paper.training_seconds:.0f}",
        ),
    ]
    show(f"{dataset.name}, with chargebacks", ("Method", *_HEADINGS, "Training CPU, s"), rows)
    earned, perfect = dataset.gains(ours.decisions.probability, 90)
    print(f"Lead over the refit: {_interval(earned - dataset.gains(refit, 90)[0], perfect)}")
    share = dataset.share(ours.decisions.probability)
    return {
        "benefit_chargebacks": share,
        "benefit_vs_refit_chargebacks": round(share / dataset.share(refit), 3),
        "training_cpu_vs_refit_chargebacks": round(ours.training_seconds / refit_seconds, 3),
    }


def with_every_label(dataset):
    probability = dataset.run.decisions.probability
    show(f"{dataset.name}, with every label", _HEADINGS, [_figures(dataset, probability)])
    return {"benefit": dataset.share(probability)}


def blocking(dataset):
    """Chargebacks only, and none for a payment that an alert stops. streamcs is not told which those are."""
    dataset = dataset.with_chargebacks
    midway = (dataset.start + dataset.run.decisions.time[-1]) // 2
    practices = {
        "All block": lambda decisions: True,
        "Half block": lambda decisions: decisions.id_hash % 2 == 0,
        "All block from midway": lambda decisions: decisions.time > midway,
    }
    unblocked, rows = dataset.share(dataset.run.decisions.probability), []
    for name, blocks in practices.items():
        run = replace(dataset, blocks=blocks).run
        share, calibration = (
            dataset.share(run.decisions.probability),
            dataset.calibration(run.decisions.probability),
        )
        rows.append((name, share, round(share / unblocked, 3), calibration, run.alert_reports.rate))
    headings = (
        "Alerts",
        "Share",
        "Of that with no blocking",
        "Calibration",
        "Last estimate of the report rate",
    )
    show(f"{dataset.name}, where alerts block", headings, rows)
    return {"benefit_blocked_vs_unblocked": rows[0][2]}


def ablation(dataset):
    dataset = dataset.with_chargebacks
    run, rows = dataset.run, []

    def add(name, **changes):
        scores = learners.retrained(run, **changes)
        rows.append((name, dataset.share(scores, 90), dataset.share(scores, 10)))

    add("Nothing")
    add("Nothing, with another seed", settings=replace(run.settings, seed=1000))
    for name, module, constant, value in (
        ("Memory of earlier chunks", memory, "HORIZON", 1),
        ("A fresh sample for each member", memory, "MOST_LEGITIMATE", memory.LEGITIMATE_PER_MEMBER),
        ("Weight on large amounts", memory, "MONEY", 0),
        ("Priority for suspected rows", memory, "SUSPICION", 0),
        ("Bins for the amount's tail", boosting, "TAIL", 0),
    ):
        with patch.object(module, constant, value):
            add(name)
    add("Averaging (one member)", settings=replace(run.settings, ensemble_size=1))
    for name, is_dropped in (
        ("Velocity features", lambda feature: feature.rpartition("@")[2] in velocity.KINDS),
        ("Risk features", lambda feature: feature.rpartition("@")[2] in fraud_rates.KINDS),
        ("Likeness features", lambda feature: "@unlike_" in feature),
        ("Exact-amount features", lambda feature: f"{evidence.EXACT_AMOUNT}@" in feature),
    ):
        if any(dropped := list(map(is_dropped, layout_of(run.schema).numbers))):
            examples = run.trainers_input
            add(name, examples=examples.having(numbers=np.where(dropped, np.nan, examples.numbers)))
    show(f"Ablation on {dataset.name}", ("Taken away", "Cost 90", "Cost 10"), rows)
    return {}


def sites(dataset):
    """Cards are dealt to sites. Each site makes features and members from its own rows alone."""
    run = dataset.run
    keys = run.transactions.entities[:, 0] if run.schema.entities else run.transactions.id_hash
    site_of = keys % np.uint64(SITES)
    runs = [drive(run.settings, run.transactions[site_of == site]) for site in range(SITES)]
    alone, federated = np.zeros(len(keys)), np.zeros(len(keys))
    for site, own in enumerate(runs):
        alone[site_of == site] = own.decisions.probability
        federated[site_of == site] = learners.averaged_over_sites(runs, own.decisions)
    methods = {"Alone": alone, "Federated": federated, "Pooled": run.decisions.probability}
    rows = [
        (name, *(dataset.share(scores, 90, at) for scores in methods.values()))
        for name, at in (*((site + 1, site_of == site) for site in range(SITES)), ("All", True))
    ]
    rows.append(("All, cost 10", *(dataset.share(scores, 10) for scores in methods.values())))
    show(f"Share of the perfect benefit on {dataset.name}, in {SITES} sites", ("Site", *methods), rows)
    return {}


def policies(dataset):
    """Early feedback on alerts, and a budget of half the alerts against first come, first served."""
    dataset = dataset.with_chargebacks
    run = dataset.run
    day = run.decisions.time // DAY
    limit = max(1, int(run.decisions.alert[dataset.measured].sum() / len(set(day[dataset.measured])) / 2))
    first_come = (
        run.decisions.alert & (pd.Series(run.decisions.alert).groupby(day).cumsum() <= limit).to_numpy()
    )
    alerts = {
        "Defaults": run.decisions.alert,
        "`--feedback-delay 4h`": dataset.but(feedback_delay="4h").run.decisions.alert,
        f"`--budget {limit}/day`": dataset.but(budget=f"{limit}/day").run.decisions.alert,
        f"The first {limit} a day": first_come,
    }
    rows = []
    for name, alert in alerts.items():
        earned, perfect = dataset.gains_of_alerts(alert, 90).sum(axis=1)
        most = np.bincount(day[alert] - day[0], minlength=1).max()
        rows.append((name, f"{earned:,.0f}", f"{earned / perfect:.3f}", alert[dataset.measured].sum(), most))
    show(
        f"Policies on {dataset.name}, at cost 90",
        ("Policy", "Benefit", "Share", "Alerts", "Most in a day"),
        rows,
    )
    return {}


def _figures(dataset, probability):
    return (
        _interval(*dataset.gains(probability, 90)),
        dataset.share(probability, 90, dataset.last_month),
        dataset.share(probability, 10),
        dataset.calibration(probability),
    )


def _interval(earned, perfect):
    days = np.random.default_rng(0).integers(len(earned), size=(2000, len(earned)))
    share = f"{earned.sum() / perfect.sum():.3f}"
    if len(earned) < 5:
        return share
    low, high = np.quantile(earned[days].sum(axis=1) / perfect[days].sum(axis=1), (0.025, 0.975))
    return f"{share} ({low:.3f} to {high:.3f})"
