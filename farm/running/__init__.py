"""`farm run`: one pipeline, once, on the user's files. Start at `run`."""
