"""Promises on the error of accepted rows. Arrays in, plain data out."""
