"""Money saved: against the peers, without each part of the learner, across sites, and under a budget."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks import learners, refit
from benchmarks.data import drive
from benchmarks.measuring import show
from streamcs.columns.units import DAY
from streamcs.features import evidence, fraud_rates, velocity
from streamcs.features.featuriser import layout_of
from streamcs.learning import boosting, memory

SITES = 8


def with_chargebacks(dataset):
    if (late := dataset.with_chargebacks) is dataset:
        return {}
    return {f"{name}_chargebacks": figure for name, figure in against_peers(late).items()}


def against_peers(dataset):
    run, start = dataset.run, dataset.start
    recipe = refit.TUNED.get(dataset.name, refit.Recipe())
    results = {
        "streamcs": learners.rolling(run, start),
        "Refitted LightGBM": refit.refitted(run.told, start, dataset.true_curve, recipe, run.settings.seed),
        "`--preset paper`": learners.rolling(dataset.but(preset="paper").run, start),
    }
    rows = [
        (name, *_figures(dataset, scores), f"{seconds:.0f}") for name, (scores, seconds) in results.items()
    ]
    headings = ("Method", "Cost 90", "Cost 10", "Average precision", "Calibration", "Training CPU, s")
    labels = "chargebacks" if dataset.by_chargeback else "every label"
    show(f"Share of the perfect benefit on {dataset.name}, with {labels}", headings, rows)
    (ours, our_seconds), (theirs, their_seconds) = results["streamcs"], results["Refitted LightGBM"]
    for cost in (90, 10):
        (earned, perfect), (other, _) = (dataset.gains(scores, cost) for scores in (ours, theirs))
        print(f"Lead over the refit at cost {cost}: {_interval(earned - other, perfect)}")
    return {
        "benefit": dataset.share(ours),
        "benefit_vs_refit": round(dataset.share(ours) / dataset.share(theirs), 3),
        "training_cpu_vs_refit": round(our_seconds / their_seconds, 3),
    }


def ablation(dataset):
    dataset = dataset.with_chargebacks
    run, rows = dataset.run, []

    def add(name, **changes):
        scores, _ = learners.rolling(run, **changes)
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
        ("Exact-amount features", lambda feature: f"{evidence.PRICE}@" in feature),
    ):
        if any(dropped := list(map(is_dropped, layout_of(run.schema).numbers))):
            add(name, told=run.told.having(numbers=np.where(dropped, np.nan, run.told.numbers)))
    show(f"Ablation on {dataset.name}", ("Taken away", "Cost 90", "Cost 10"), rows)
    return {}


def sites(dataset):
    """Cards are dealt to sites. Each site makes features and members from its own rows alone."""
    run = dataset.run
    keys = run.transactions.entities[:, 0] if run.schema.entities else run.transactions.id_hash
    site_of = keys % np.uint64(SITES)
    runs = [drive(run.schema, run.settings, run.transactions[site_of == site]) for site in range(SITES)]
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


def small_streams(dataset):
    """Ten shops, each with its own cards and about 10,000 transactions, counted from the first."""
    run, rows = dataset.run, []
    keys = run.transactions.entities[:, 0] if run.schema.entities else run.transactions.id_hash
    for shop in range(10):
        own = run.transactions[keys % np.uint64(len(keys) // 10_000) == shop][:10_000]
        small = drive(run.schema, run.settings, own)
        gain = own.amount * small.fraud - 90
        rows.append([gain[alert].sum() for alert in (small.decisions.alert, own.amount > 90, gain > 0)])
    benefit, everything, perfect = np.array(rows).T
    return {
        "small_streams_won_of_10": int((benefit > everything.clip(0)).sum()),
        "small_streams_benefit": round(benefit.sum() / perfect.sum(), 3),
    }


def _figures(dataset, scores):
    measured, amount = dataset.measured, dataset.run.decisions.amount
    fraud = dataset.run.fraud[measured]
    return (
        *(_interval(*dataset.gains(scores, cost)) for cost in (90, 10)),
        f"{average_precision_score(fraud, scores[measured]):.3f}",
        f"{(scores * amount)[measured].sum() / amount[measured][fraud].sum():.2f}",
    )


def _interval(earned, perfect):
    days = np.random.default_rng(0).integers(len(earned), size=(2000, len(earned)))
    share = f"{earned.sum() / perfect.sum():.3f}"
    if len(earned) < 5:
        return share
    low, high = np.quantile(earned[days].sum(axis=1) / perfect[days].sum(axis=1), (0.025, 0.975))
    return f"{share} ({low:.3f} to {high:.3f})"
