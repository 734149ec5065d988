"""Finds what an algorithm does with the user's inputs that its author cannot have meant. Start at `search`.

`events` says when one operation goes wrong. Most pipelines have no such event, and one evaluation shows that. For the
rest, `shadows` adds to the algorithm a record of which event each value owes something to, so that only an event that
reaches an output is reported. `intent` knows the code that wraps on purpose.
"""
