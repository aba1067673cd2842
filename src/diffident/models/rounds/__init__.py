"""Asking a costly labeller about few rows, in rounds, and answering the others."""
