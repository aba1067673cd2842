"""Differential learning: objectives, discriminators, training and the search for a size."""
