"""The scorer stage, which turns transactions into decisions, and the sentences that explain them."""
