"""The game of life from a random board, stepping between two arrays through a Callable."""

import halide as hl
import numpy as np

x, y = hl.Var("x"), hl.Var("y")
seed = hl.Param(hl.Int(32), "seed", 11)
soup = hl.Func("soup")
soup[x, y] = hl.random_float(seed) < 0.375
board = np.array(soup.realize([40, 14]))

cells = hl.ImageParam(hl.Bool(), 2, "cells")
torus = hl.BoundaryConditions.repeat_image(cells)
around = hl.RDom([(-1, 3), (-1, 3)])
around.where((around.x != 0) | (around.y != 0))
neighbours = hl.sum(hl.u8(torus[x + around.x, y + around.y]))
step = hl.Func("step")
step[x, y] = (neighbours == 3) | (cells[x, y] & (neighbours == 2))
advance = step.vectorize(x, 8).compile_to_callable([cells])

spare = np.empty_like(board)
for generation in range(9):
    if generation % 4 == 0:
        print(generation, *("".join(".#"[int(cell)] for cell in row) for row in board), sep="\n")
    advance(board, spare)
    board, spare = spare, board

noise = hl.Func("noise")
noise[x] = hl.random_int(), hl.random_uint(seed), hl.random_float()
print([np.asarray(each).tolist() for each in noise.realize([3])])
