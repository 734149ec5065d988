"""Funcs and their schedules. Each schedule returns its values, and prints its loops or its trace."""

import ctypes

import numpy as np


def _stencil(hl):
    x, y = hl.vars("x y")
    f, g = hl.funcs("f g")
    f[x, y] = x * 3 + y * y
    g[x, y] = f[x, y] + f[x + 1, y + 1] * 2
    return f, g, x, y


def _reduction(hl):
    x, y = hl.vars("x y")
    f, g = hl.funcs("f g")
    r = hl.RDom([(0, 6), (1, 4)], "r")
    f[x, y] = x * 3 + y * y
    g[x, y] = x
    g[x, y] += f[x + r.x, y + r.y]
    return f, g, x, y, r


def _shown(func):
    func.print_loop_nest()
    return func.realize([16, 12])


def what_a_func_is(hl):
    f, g, x, _, _ = _reduction(hl)
    pair = hl.Func([hl.Int(32), hl.Float(32)], 1, "pair")
    before = pair.defined(), pair.dimensions(), pair.types()
    pair[x] = x, 1.5
    pair[x] = pair[x][0] + 1, 2.5
    return (
        (before, f, f.name(), f.args(), f.value(), f.type(), f.is_extern(), pair.outputs(), pair.values()),
        (f.has_update_definition(), g.num_update_definitions(), g.update_args(), g.update_value(), g.rvars()),
        (pair.update_values(), g.update().name(), g.update().dump_argument_list()),
    )


def loops_of_a_func(hl):
    _, g, x, y = _stencil(hl)
    xo, xi, yo, yi, t, u, v = hl.vars("xo xi yo yi t u v")
    g.tile(x, y, xo, yo, xi, yi, 8, 4).fuse(xo, yo, t).parallel(t).split(xi, u, v, 4).vectorize(v).reorder(v, yi, u)
    return _shown(g.unroll(u).parallel(yi).serial(yi).rename(yi, y))


def loops_of_a_stage(hl):
    _, g, x, y, r = _reduction(hl)
    xo, xi, yo, yi, t, u, v = hl.vars("xo xi yo yi t u v")
    stage = g.update().tile(x, y, xo, yo, xi, yi, 8, 4).fuse(xo, yo, t).parallel(t).split(xi, u, v, 4).vectorize(v)
    stage.reorder(v, r.x, r.y, yi, u).unroll(u).parallel(yi).serial(yi).rename(yi, y)
    return _shown(g)


def tails(hl):
    results = []
    for name in ("RoundUp", "GuardWithIf", "Predicate", "PredicateLoads", "PredicateStores", "ShiftInwards"):
        f, g, x, _ = _stencil(hl)
        f.compute_root().vectorize(x, 8, getattr(hl.TailStrategy, name))
        results.append(g.realize([10, 2]))
    for name in ("ShiftInwardsAndBlend", "RoundUpAndBlend"):
        _, g, x, _, _ = _reduction(hl)
        g.update().vectorize(x, 8, getattr(hl.TailStrategy, name))
        results.append(np.array(g.realize([10, 2])))
    return results


def partitions(hl):
    source = hl.BoundaryConditions.repeat_edge(hl.Buffer(np.arange(20, dtype=np.int32).reshape(4, 5)))
    x, y, g = hl.Var("x"), hl.Var("y"), hl.Func("g")
    g[x, y] = source[x - 2, y - 1]
    g[x, y] += source[x + 1, y]
    for stage in (g, g.update()):
        stage.never_partition_all().always_partition_all().never_partition([y]).always_partition([x])
        stage.partition(y, hl.Partition.Auto)
    return _shown(g)


def specializations(hl):
    _, g, x, y, _ = _reduction(hl)
    modes = [hl.Param(hl.Int(32), name, 1) for name in ("first", "second")]
    for stage, mode in zip((g, g.update()), modes, strict=True):
        stage.specialize(mode == 1).parallel(y)
        stage.specialize(mode == 2).reorder(y, x)
        stage.specialize_fail("no such mode")
    results = [_shown(g)]
    modes[1].set(3)
    try:
        g.realize([4, 4])
    except hl.HalideError as error:
        results.append(str(error))
    return results


def races(hl):
    x, r, source = hl.Var("x"), hl.RDom([(0, 500)]), hl.Buffer(np.arange(500, dtype=np.int32) ** 2 % 7)
    counts, reversed_ = hl.funcs("counts reversed")
    counts[x] = 0
    counts[hl.clamp(source[r], 0, 6)] += 1
    counts.atomic().update().atomic().parallel(r, 50)
    reversed_[x] = 0
    reversed_[499 - r] = source[r]
    reversed_.allow_race_conditions().update().allow_race_conditions().parallel(r)
    return counts.realize([7]), reversed_.realize([500])


def factored_reduction(hl):
    _, g, _, _, r = _reduction(hl)
    u = hl.Var("u")
    g.update().rfactor(r.y, u).compute_root().update().parallel(u)
    return g.realize([16, 12])


def shared_loops(hl):
    x, y = hl.vars("x y")
    f, h, g = hl.funcs("f h g")
    f[x, y], h[x, y] = x + y, x - y
    f[x, y] *= 2
    h[x, y] += 5
    g[x, y] = f[x, y] * h[x, y]
    f.compute_root()
    h.compute_root().compute_with(f, y).update().compute_with(f.update(), y)
    return g.realize([16, 12])


def copies(hl):
    f, g, _, y = _stencil(hl)
    f.compute_root().in_().compute_root().copy_to_device(hl.DeviceAPI.Host).in_().compute_at(g, y).copy_to_host()
    return g.realize([16, 12])


def prefetches(hl):
    f, g, _, y, _ = _reduction(hl)
    h = hl.Func("h")
    h[g.args()] = g[g.args()]
    f.compute_root()
    g.compute_root().update().prefetch(f, y, y, 2)
    return _shown(h.prefetch(g, y, y))


def placements(hl):
    schedules = [
        lambda f, g, x, y: f.compute_root().compute_inline(),
        lambda f, g, x, y: f.compute_at(g, x).hoist_storage(g, y).store_in(hl.MemoryType.Stack),
        lambda f, g, x, y: f.compute_at(g, y).hoist_storage_root().bound_storage(y, 2).align_storage(x, 8),
        lambda f, g, x, y: f.compute_root().reorder_storage(y, x).bound(x, -1, 20).align_bounds(y, 4, 1),
        lambda f, g, x, y: f.compute_at(g, y).bound_extent(y, 3).align_extent(x, 4),
        lambda f, g, x, y: f.compute_root().memoize(hl.EvictionKey(hl.Expr(7))),
        lambda f, g, x, y: f.compute_at(g, y).hoist_storage_root().ring_buffer(2).async_(),
    ]
    results = []
    for schedule in schedules:
        f, g, x, y = _stencil(hl)
        schedule(f, g, x, y)
        results.append(g.realize([16, 12]))
    return results


def sliding_windows(hl):
    """The trace shows that each point is computed once."""
    f, g, x, y = _stencil(hl)
    f.store_root().compute_at(g, y).fold_storage(y, 2).trace_stores()
    first = g.realize([2, 3])
    f, g, x, y = _stencil(hl)
    f.store_at(g, y).compute_at(g, x)
    return first, g.realize([5, 3])


def loop_levels(hl):
    f, g, _, y = _stencil(hl)
    level = hl.LoopLevel(g, y)
    later = hl.LoopLevel.inlined()
    f.compute_at(later)
    later.set(level)
    return _shown(g), level, hl.LoopLevel.root()


def wrappers(hl):
    f, g, x, y = _stencil(hl)
    h = hl.Func("h")
    h[x, y] = g[x, y] - f[x, y]
    f.clone_in(h).compute_at(h, x)
    f.compute_root().in_(g).compute_at(g, y)
    g.compute_root().in_().compute_root()
    return h.realize([16, 12])


def traces(hl):
    f, g, _, y = _stencil(hl)
    f.compute_at(g, y).trace_loads().trace_stores().trace_realizations().add_trace_tag("a tag")
    return g.trace_realizations().realize([1, 2])


def debug_files(hl):
    f, g, _, _ = _stencil(hl)
    f.compute_root().debug_to_file("f.tmp")
    g.realize([3, 2])
    with open("f.tmp", "rb") as file:
        return file.read()


def vector_traces(hl):
    _, g, x, _ = _stencil(hl)
    return g.vectorize(x, 4).trace_stores().realize([6, 2])


def traces_asked_for_by_the_target(hl):
    f, g, _, _ = _stencil(hl)
    f.compute_root()
    return g.realize([1, 1], hl.get_host_target().with_feature(hl.TargetFeature.TraceStores))


def estimates(hl):
    f, g, x, _ = _stencil(hl)
    f.set_estimate(x, 0, 5)
    g.set_estimates([(0, 640), (2, 480)])
    return g.output_buffer().parameter().extent_constraint_estimate(0), g.realize([2, 2])


def extern_stage(hl):
    """`sched_yield` takes no notice of its arguments and returns 0, as an extern stage should."""
    ctypes.CDLL(None).sched_yield()
    x, f, g = hl.Var("x"), hl.Func("f"), hl.Func("g")
    f[x] = x
    arguments = [hl.ExternFuncArgument(each) for each in (f.compute_root(), hl.Expr(2), hl.ImageParam(hl.Int(8), 1))]
    arguments += [hl.ExternFuncArgument(hl.Buffer(hl.Int(8), [1])), hl.ExternFuncArgument()]
    g.define_extern("sched_yield", arguments[1:2], hl.Int(32), 1)
    kinds = [(a.defined(), a.is_func(), a.is_expr(), a.is_image_param(), a.is_buffer()) for a in arguments]
    out = hl.Buffer(np.arange(3, dtype=np.int32))
    g.realize(out)
    return kinds, g.is_extern(), g.extern_function_name(), out


def on_hexagon(hl):
    _, g, _, _, _ = _reduction(hl)
    g.hexagon().update().hexagon()
    return g.compile_to_module([], "g", hl.Target("hexagon-32-noos-hvx")).name()


def unscheduled_update(hl):
    _, g, x, _, _ = _reduction(hl)
    g.unroll(x, 2).update().unscheduled()
    return g.realize([4, 2])


def loops_on_a_gpu(hl):
    tx, ty, bx, by = hl.vars("tx ty bx by")
    for on_update in (False, True):
        for number in range(5):
            _, g, x, y, _ = _reduction(hl)
            stage = g.update() if on_update else g
            if number == 0:
                stage.gpu_tile(x, y, bx, by, tx, ty, 8, 4, hl.TailStrategy.GuardWithIf)
            elif number == 1:
                stage.gpu_tile(x, tx, 16, device_api=hl.DeviceAPI.CUDA)
            elif number == 2:
                stage.split(x, bx, tx, 4).gpu(bx, tx)
            elif number == 3:
                stage.split(x, ty, tx, 4).gpu_blocks(y).gpu_threads(ty).gpu_lanes(tx)
            else:
                stage.gpu_single_thread()
            if number < 4:  # Halide shows the nameless loops of a single thread
                g.print_loop_nest()
