"""Scalar and buffer parameters, and their constraints."""

import numpy as np


def _failure(hl, func, sizes):
    try:
        func.realize(sizes)
    except hl.HalideError as error:
        return str(error)
    raise AssertionError("the constraint was not checked")


def scalars(hl):
    gain, f = hl.Param(hl.Int(16), "gain"), hl.Func("f")
    f[()] = gain * 2
    gain.set_range(hl.i16(1), hl.i16(9))
    gain.set_estimate(4)
    seen = [gain, gain.name(), gain.type(), gain.min_value(), gain.max_value()]
    gain.set_min_value(hl.i16(2))
    gain.set_max_value(hl.i16(5))
    gain.set(3)
    seen.append(f.realize())
    for value in (1, 6):
        gain.set(value)
        seen.append(_failure(hl, f, []))
    return seen


def scalar_parameter(hl):
    gain = hl.Param(hl.UInt(8), "gain")
    p = gain.parameter()
    p.set_min_value(hl.u8(1))
    p.set_max_value(hl.u8(9))
    p.set_estimate(hl.u8(4))
    p.set_default_value(hl.u8(2))
    p.set_scalar(7)
    estimates = p.get_argument_estimates()
    return (
        (p, p.name(), p.type(), p.dimensions(), p.is_buffer(), p.defined(), p.same_as(gain.parameter())),
        (p.min_value(), p.max_value(), p.estimate(), p.default_value(), p.scalar_expr()),
        (estimates.scalar_def, estimates.scalar_min, estimates.scalar_max, estimates.scalar_estimate),
    )


def buffer_parameter(hl):
    p = hl.Parameter(hl.UInt(8), True, 2, "image")
    p.set_min_constraint(0, 1)
    p.set_extent_constraint(0, 2)
    p.set_stride_constraint(1, 3)
    p.set_min_constraint_estimate(1, 4)
    p.set_extent_constraint_estimate(1, 5)
    p.set_host_alignment(32)
    p.store_in(hl.MemoryType.Heap)
    p.set_buffer(hl.Buffer(np.eye(2, dtype=np.uint8)))
    return (
        (p.min_constraint(0), p.extent_constraint(0), p.stride_constraint(1), p.min_constraint(1)),
        (p.min_constraint_estimate(1), p.extent_constraint_estimate(1), p.host_alignment(), p.memory_type()),
        (p.buffer(), [(each.min, each.extent) for each in p.get_argument_estimates().buffer_estimates]),
    )


def images(hl):
    image, f = hl.ImageParam(hl.UInt(8), 3, "image"), hl.Func("f")
    f[()] = image.left(), image.right(), image.top(), image.bottom(), image.width(), image.height(), image.channels()
    held = hl.Buffer(hl.UInt(8), [4, 5, 3])
    held.set_min([-1, 2, 0])
    image.set(held)
    image.set_estimates([(0, 1), (0, 2), (0, 3)]).set_host_alignment(16).store_in(hl.MemoryType.Auto)
    seen = [image, image.name(), image.type(), image.defined(), image.dimensions(), image.host_alignment()]
    seen += [image.parameter().name(), image.get().same_as(held), f.realize()]
    image.reset()
    return seen, image.get().defined()


def wrapped_and_traced_image(hl):
    x, image, f = hl.Var("x"), hl.ImageParam(hl.Int(32), 1, "image"), hl.Func("f")
    f[x] = image[x] + image[x + 1]
    image.in_().compute_root()
    image.trace_loads()
    image.set(hl.Buffer(np.arange(3, dtype=np.int32) * 5))
    return f.realize([2])


def constraints(hl):
    x, y, image, f = hl.Var("x"), hl.Var("y"), hl.ImageParam(hl.Int(32), 2, "image"), hl.Func("f")
    across, down = image.dim(0), image.dim(1)
    f[x, y] = image[x, y] + across.min() + across.max() * 10 + down.extent() * 100 + across.stride() * 1000
    across.set_stride(2).set_min(0).set_extent(3).set_estimate(0, 3).dim(1).set_bounds(0, 2).set_stride(1)
    data = np.arange(6, dtype=np.int32).reshape(3, 2)
    image.set(hl.Buffer(data.T))
    result = f.realize([3, 2])
    image.set(hl.Buffer(data.T.copy()))
    return result, _failure(hl, f, [3, 2])


def output_buffers(hl):
    x, f, pair = hl.Var("x"), hl.Func("f"), hl.Func("pair")
    f[x] = x * 2
    pair[x] = x, 1.5
    f.output_buffer().dim(0).set_stride(hl.Expr())
    out = np.zeros(6, np.int32)
    f.realize(hl.Buffer(out[::-2]))
    return out, f.output_buffer(), [(each.name(), each.type()) for each in pair.output_buffers()]


def arguments(hl):
    x, f = hl.Var("x"), hl.Func("f")
    f[x] = hl.ImageParam(hl.UInt(8), 1, "image")[x] * hl.Param(hl.UInt(8), "gain")
    inferred = f.infer_arguments() + hl.Pipeline(f).infer_arguments()
    return [(a.name, a.kind, a.dimensions, a.type, a.argument_estimates.scalar_min) for a in inferred]


def bounds_of_inputs(hl):
    x, image, f = hl.Var("x"), hl.ImageParam(hl.UInt(8), 1, "image"), hl.Func("f")
    f[x] = image[2 * x - 3] + image[x + 40]
    f.infer_input_bounds([10])
    first = repr(image.get())
    image.reset()
    hl.Pipeline(f).infer_input_bounds([100])
    return first, repr(image.get())


def adjoints(hl):
    x, gain, f = hl.Var("x"), hl.Param(hl.Float(32), "gain", 3), hl.Func("f")
    src = hl.Buffer(np.arange(5, dtype=np.float32))
    f[x] = hl.sin(src[x]) * src[4 - x] * gain
    loss = hl.Func("loss")
    loss[()] = hl.sum(f[hl.RDom([(0, 4)]).x])
    d = hl.propagate_adjoints(loss)
    return [np.array(d[src].realize([5])), np.array(d[gain].realize())]
