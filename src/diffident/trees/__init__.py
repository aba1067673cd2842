"""Boosted trees: fitting, storing and predicting."""
