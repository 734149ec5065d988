"""The autoscheduler for a GPU. It reads a Plan in its own way.

A Func at the ROOT has a kernel for each stage, with `tile_width` by `tile_height` threads in a block and `width` by
`height` points for each thread. One at a TILE is computed by a block's threads together, in shared memory. One at a
BLOCK is computed by each thread for itself, in registers.
"""
