"""What can be done with a transaction, and the reasons for which it is done."""

from streamcs.columns.codes import Code


class Action(Code):
    """What is done with a transaction. Any action but APPROVE is an alert."""

    APPROVE = 0
    REVIEW = 1  # an analyst looks at it
    STEP_UP = 2  # the customer is challenged, as by 3-D Secure
    DECLINE = 3

    @property
    def word(self) -> str:
        """Its name in settings, rules and outputs."""
        return self.name.lower()


ALERTS = (Action.REVIEW, Action.STEP_UP, Action.DECLINE)
ACTION_WORDS = tuple(action.word for action in Action)

# The words by which a rule, or the gateway's fallback, may name an action.
ACTIONS_BY_WORD = {action.word: action for action in Action} | {
    "pass": Action.APPROVE,
    "alert": Action.REVIEW,
}

# Where an array holds the action of the rule that decides each transaction, this says that none does.
NO_RULE = -1


class ActionReason(Code):
    """Why a transaction got its action. All but the first two set aside the action that was wanted."""

    COST_RULE = 0
    RULE = 1
    DUPLICATE = 2  # its id has had this alert already
    REPEAT = 3  # its first entity has just had a review
    OVER_BUDGET = 4
    HELD_OUT = 5
    FALLBACK = 6  # the decision came too late, and the gateway told its caller this instead


SUPPRESSING_REASONS = (
    ActionReason.DUPLICATE,
    ActionReason.REPEAT,
    ActionReason.OVER_BUDGET,
    ActionReason.HELD_OUT,
)

# Outputs give one word for whether an alert went out, or else for the reason that suppressed it.
OUTCOMES = ("passed", "alert", *(reason.name.lower() for reason in SUPPRESSING_REASONS), "fallback")
