"""From the tables that users have to arrays: column kinds, encoding, copies and splits."""
