"""The loop that owns the state, admission, and the journal."""
