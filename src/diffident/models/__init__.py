"""Predictors paired with a confidence module and a certificate."""
