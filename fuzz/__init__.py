"""A differential fuzzer: random algorithms under random legal schedules, judged by the reference evaluator."""
