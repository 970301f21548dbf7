"""The forms that the coefficient tensor can take."""
