"""What choosing among actions earns, against reviews alone and against fixed thresholds on P."""

import numpy as np

from benchmarks.measuring import show

COST = 90
MARGIN = 0.3
STEP_UP = {"step_up_fee": 0.1, "step_up_stops": 0.9, "step_up_abandons": 0.1}
_THRESHOLDS = np.append(np.linspace(0.01, 0.99, 99), 1)


def by_action(dataset):
    """Chargebacks only, and none for a payment that was stopped. The money is worked out here."""
    dataset = dataset.with_chargebacks
    runs = {
        "Review alone": dataset,
        "Review and decline": dataset.but(actions="review,decline", margin=MARGIN),
        "With step-up too": dataset.but(actions="review,step_up,decline", margin=MARGIN, **STEP_UP),
    }
    gains = _gains(dataset)
    benefits = {name: _benefit(dataset, gains, its.run.decisions.action) for name, its in runs.items()}
    rows = [
        (
            name,
            f"{benefits[name]:,.0f}",
            *_counts(dataset, its.run.decisions.action),
            dataset.calibration(its.run.decisions.probability),
            dataset.calibration(its.run.decisions.probability, dataset.last_month),
        )
        for name, its in runs.items()
    ]
    # The thresholds are tried on the P of each run, one of which saw every label.
    fixed = {}
    for name in ("Review alone", "Review and decline"):
        probability = runs[name].run.decisions.probability
        review_above, decline_above = _best_thresholds(dataset, gains, probability)
        action = _by_thresholds(probability, review_above, decline_above)
        title = f"Review above {review_above:.2f}, decline above {decline_above:.2f}, with the P of: {name}"
        fixed[title] = _benefit(dataset, gains, action)
        rows.append((title, f"{fixed[title]:,.0f}", *_counts(dataset, action), "", ""))
    headings = ("Policy", "Benefit", "Reviews", "Step-ups", "Declines", "Calibration", "In the last month")
    show(f"Actions on {dataset.name}", headings, rows)
    _show_bands(dataset, runs)
    ours = benefits["Review and decline"]
    return {
        "decline_vs_review_alone": round(ours / benefits["Review alone"], 3),
        "decline_vs_fixed_thresholds": round(ours / max(fixed.values()), 3),
    }


def _gains(dataset):
    """A column for each action: approve, review, step up and decline."""
    amount = dataset.run.decisions.amount.clip(0)
    loss = amount * dataset.run.fraud
    sale = MARGIN * amount * ~dataset.run.fraud
    step_up = STEP_UP["step_up_stops"] * loss - STEP_UP["step_up_abandons"] * sale - STEP_UP["step_up_fee"]
    return np.column_stack([np.zeros(len(amount)), loss - COST, step_up, loss - sale])


def _benefit(dataset, gains, action):
    return float(gains[np.arange(len(action)), action][dataset.measured].sum())


def _counts(dataset, action):
    return [f"{count:,}" for count in np.bincount(action[dataset.measured], minlength=4)[1:]]


def _by_thresholds(probability, review_above, decline_above):
    return np.select([probability > decline_above, probability > review_above], [3, 1])


def _best_thresholds(dataset, gains, probability):
    """The pair that earns most on the first half of the days."""
    time = dataset.run.decisions.time
    first_half = time < (time[0] + time[-1]) // 2
    above = np.array([gains[first_half & (probability > threshold)].sum(axis=0) for threshold in _THRESHOLDS])
    pairs = [(low, high) for high in range(len(_THRESHOLDS)) for low in range(high + 1)]
    low, high = max(pairs, key=lambda pair: above[pair[0], 1] - above[pair[1], 1] + above[pair[1], 3])
    return _THRESHOLDS[low], _THRESHOLDS[high]


def _show_bands(dataset, runs):
    """The bands each have a third of the measured payments."""
    amount = dataset.run.decisions.amount
    edges = np.quantile(amount[dataset.measured], (1 / 3, 2 / 3))
    band = np.searchsorted(edges, amount)
    rows = [
        (name, *(dataset.calibration(its.run.decisions.probability, band == at) for at in range(3)))
        for name, its in runs.items()
    ]
    headings = ("Policy", f"Up to {edges[0]:.0f}", f"Up to {edges[1]:.0f}", "Above")
    show(f"Calibration by amount on {dataset.name}", headings, rows)
