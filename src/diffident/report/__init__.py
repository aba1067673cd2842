"""Summaries as plain data, and their rendering."""
