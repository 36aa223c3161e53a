"""The kinds that correct each turn's advantage."""

from ratchet.methods.credit.turn_credit import CreditSettings, TurnCredit

__all__ = ["CreditSettings", "TurnCredit"]
