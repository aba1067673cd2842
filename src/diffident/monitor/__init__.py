"""Errors without labels, slices, and what to label. Tables and arrays in, plain data out."""
