"""What can be done with a transaction, and the reasons for which it is done."""

from enum import IntEnum


class Action(IntEnum):
    """What is done with a transaction. Any action but APPROVE is an alert."""

    APPROVE = 0
    REVIEW = 1


# Where an array holds the action of the rule that decides each transaction, this says that none does.
NO_RULE = -1


class Reason(IntEnum):
    """Why a transaction got its action. The last four approve one that was worth an alert."""

    COST_RULE = 0
    RULE = 1
    DUPLICATE = 2  # its id has had an alert already
    REPEAT = 3  # its first entity has just had an alert
    OVER_BUDGET = 4
    HELD_OUT = 5


SUPPRESSING_REASONS = (Reason.DUPLICATE, Reason.REPEAT, Reason.OVER_BUDGET, Reason.HELD_OUT)

# Outputs and the decision log give one word for both: the action, or else the reason that suppressed it.
OUTCOMES = ("passed", "alert", *(reason.name.lower() for reason in SUPPRESSING_REASONS))
