"""A bitonic sorting network built stage by stage, and an edit distance filled in by one update."""

import halide as hl
import numpy as np

x, y = hl.Var("x"), hl.Var("y")
values = np.random.default_rng(6).integers(-99, 100, 64, dtype=np.int32)
stage = hl.Buffer(values)
for size in (2, 4, 8, 16, 32, 64):
    for gap in (size >> k for k in range(1, size.bit_length())):
        mine, other = stage[x], stage[x / (2 * gap) * (2 * gap) + (x + gap) % (2 * gap)]
        stage = hl.Func()
        stage[x] = hl.select(((x & size) == 0) == ((x & gap) == 0), hl.min(mine, other), hl.max(mine, other))
        stage.compute_root().bound(x, 0, 64).vectorize(x, 8)
print(np.asarray(stage.realize([64])).tolist())

first, second = hl.ImageParam(hl.UInt(8), 1), hl.ImageParam(hl.UInt(8), 1)
r, cost, distance = hl.RDom([(1, first.width()), (1, second.width())]), hl.Func(), hl.Func()
cost[x, y] = x + y
swap = cost[r.x - 1, r.y - 1] + hl.select(first[r.x - 1] == second[r.y - 1], 0, 1)
cost[r.x, r.y] = hl.min(swap, cost[r.x - 1, r.y] + 1, cost[r.x, r.y - 1] + 1)
distance[()] = cost[first.width(), second.width()]
for words in (("kitten", "sitting"), ("pipeline", "pipeline"), ("a", "schedule")):
    for parameter, word in zip((first, second), words, strict=True):
        parameter.set(hl.Buffer(np.array(list(word.encode()), np.uint8)))
    print(*words, distance.realize()[()])
