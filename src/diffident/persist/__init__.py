"""The model file: saving, loading, validation and migrations."""
