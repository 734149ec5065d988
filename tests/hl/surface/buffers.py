"""Buffers."""

import numpy as np


def _ramp(hl):
    buffer = hl.Buffer(np.arange(24, dtype=np.int16).reshape(2, 3, 4), "ramp")
    buffer.set_min([-1, 2, 0])
    return buffer


def making(hl):
    ramp, blank = _ramp(hl), hl.Buffer.make_with_shape_of(_ramp(hl))
    blank.fill(7)
    seen = [blank.all_equal(7), blank.all_equal(8), ramp.copy()]
    blank.copy_from(ramp.cropped(0, 0, 2))
    query = hl.Buffer.make_bounds_query(hl.Float(32), [3, 2])
    query.allocate()
    query.fill(0.5)
    seen += [blank, query.copy(), repr(hl.Buffer.make_scalar(hl.Int(8)))]
    query.deallocate()
    return seen, repr(query), repr(hl.Buffer.make_interleaved(hl.UInt(8), 5, 4, 3))


def describing(hl):
    b = _ramp(hl)
    names = [b.name()]
    b.set_name("other")
    visited = []
    b.cropped([(0, 2), (3, 2), (1, 1)]).for_each_element(visited.append)
    down = b.dim(1)
    return (
        (names, b.name(), b.same_as(b), b.defined(), hl.Buffer().defined(), b.type(), b.dimensions(), visited),
        (b.width(), b.height(), b.channels(), b.left(), b.right(), b.top(), b.bottom()),
        (b.number_of_elements(), b.size_in_bytes(), b.contains([0, 2, 1]), b.contains([3])),
        (down.min(), down.max(), down.extent(), down.stride(), b[0, 3, 1]),
    )


def views(hl):
    b = _ramp(hl)
    return b.sliced(1, 3), b.embedded(0, 5), b.translated([1, 1]), b.transposed(0, 2), b.reverse_axes()


def changes_in_place(hl):
    b = _ramp(hl)
    b.crop(0, 0, 2)
    b.slice(2, 1)
    b.embed(1, 4)
    b.translate(0, 10)
    b.transpose(0, 2)
    b.add_dimension()
    return b


def without_a_device(hl):
    b = hl.Buffer(hl.UInt(8), [2])
    seen = [b.has_device_allocation(), b.host_dirty(), b.device_dirty()]
    b.set_host_dirty()
    b.set_device_dirty(False)
    seen += [b.host_dirty(), b.device_dirty(), b.copy_to_host(), b.device_sync(), b.device_free()]
    return seen, b.device_detach_native(), b.device_deallocate()
