"""Folds, the race between structures, and their blend."""
