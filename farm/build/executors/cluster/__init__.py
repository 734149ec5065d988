"""Runs tasks on a Ray cluster. Start at `dispatch`.

Ray ends a process that loses its node, with no exception, so the driver leaves Ray to a child: the `relay`.
"""
