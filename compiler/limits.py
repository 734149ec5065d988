"""The sizes past which a pipeline is refused, where going on would take unreasonable time or memory."""

MOST_NODES = 250_000  # distinct subexpressions, after inlining
MOST_COPIES = 4096  # of one statement, by unrolling
MOST_LANES = 1024  # of one vector
DEEPEST_NEST = 400  # loops inside one another, through all the Funcs computed within others
