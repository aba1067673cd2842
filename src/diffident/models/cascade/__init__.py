"""Chains of predictors under one promise."""
