"""Adaptive confidence: learning the errors of any predictor."""
