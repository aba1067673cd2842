"""Files: data in and out, and the model file."""
