"""The held-out evaluation of a study, and its page."""
