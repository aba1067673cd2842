"""Fitting by passes over a table too large to hold, on this machine or on a cluster."""
