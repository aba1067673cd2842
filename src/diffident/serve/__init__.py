"""A saved model behind HTTP, with a log of its decisions."""
