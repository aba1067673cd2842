"""One file declares each command, under its own name. It imports its work when it runs, so that `--help` is instant."""
