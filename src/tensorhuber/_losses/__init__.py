"""Losses. They see responses and fitted values, never X."""
