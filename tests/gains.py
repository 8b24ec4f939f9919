"""The gain of each action over approving, written out plainly and apart from the product, for checkers."""

from decimal import Decimal

ACTIONS = ("approve", "review", "step_up", "decline")


def gain(action, fraud, amount, settings, number=float):
    """`fraud` is 1, 0 or P. With `Decimal` as the kind of `number`, a sum of these is exact."""

    def setting(name):
        return number(str(getattr(settings, name) or 0))

    amount = max(number(str(amount)), 0)
    loss = fraud * (amount + setting("fraud_fee") if amount else 0)
    sale = (1 - fraud) * setting("margin") * amount
    return {
        "approve": 0,
        "review": loss - setting("cost"),
        "step_up": setting("step_up_stops") * loss
        - setting("step_up_abandons") * sale
        - setting("step_up_fee"),
        "decline": loss - sale,
    }[action]


def exact_gain(action, is_fraud, amount, settings):
    return gain(action, int(is_fraud), amount, settings, Decimal)


def best(fraud, amount, settings, without=None):
    allowed = [action for action in ("approve", *settings.actions) if action != without]
    return max(allowed, key=lambda action: gain(action, fraud, amount, settings))
