// Gives arrays the layouts that a pipeline insists on, as in_wheel/arrays.py does, and declines the hard cases.
#pragma once
#include "formulas.h"

enum { ALIGNMENT = 128, WORTH_ALIGNING = 16 << 10 };

static int item_shift(const Argument *argument) { return __builtin_ctz((argument->wanted->bits + 7) / 8); }
static int64_t size_of(int64_t stride) { return stride < 0 ? -stride : stride; }

static bool is_empty(const halide_buffer_t *buffer) {
    for (int d = 0; d < buffer->dimensions; d++)
        if (!buffer->dim[d].extent) return true;
    return false;
}

// Elements are taken to overlap unless each dimension steps over all those with smaller strides.
static bool overlaps_itself(const halide_buffer_t *buffer) {
    if (is_empty(buffer)) return false;
    const halide_dimension_t *dim = buffer->dim;
    for (int d = 0; d < buffer->dimensions; d++) {
        const int64_t stride = size_of(dim[d].stride);
        int64_t span = 1;
        for (int e = 0; e < buffer->dimensions && span <= stride; e++)
            if (size_of(dim[e].stride) < stride + (e < d)) span += size_of(dim[e].stride) * (dim[e].extent - 1);
        if (dim[d].extent > 1 && stride < span) return true;
    }
    return false;
}

typedef struct {
    uintptr_t first, past;
} Addresses;

static Addresses addresses_of(const Argument *argument) {
    const Array *array = argument->given;
    Addresses all = {(uintptr_t)array->data, (uintptr_t)array->data + (1u << item_shift(argument))};
    for (int axis = 0; axis < array->rank; axis++) {
        const uintptr_t reach = (uintptr_t)array->strides[axis] * (array->shape[axis] - 1);
        *(array->strides[axis] < 0 ? &all.first : &all.past) += reach;
    }
    return all;
}

static bool may_share_memory(const Argument *one, const Argument *other) {
    if (is_empty(&one->buffer) || is_empty(&other->buffer)) return false;
    const Addresses p = addresses_of(one), q = addresses_of(other);
    return p.first < q.past && q.first < p.past;
}

// Points the argument's buffer at an array that has its extents.
static bool describe(Argument *argument, const Array *array) {
    const int shift = item_shift(argument);
    for (int d = 0; d < array->rank; d++) {
        const Py_ssize_t bytes = array->strides[array->rank - 1 - d];
        if (bytes & ((1 << shift) - 1) || !fits_int32(bytes >> shift)) return false;
        argument->buffer.dim[d].stride = (int32_t)(bytes >> shift);
    }
    argument->buffer.host = array->data;
    return argument->has_strides = true;
}

typedef enum { SUITS, NEEDS_A_COPY, UNDECIDED } Fit;

static Fit fit_of(const Call *call, Argument *argument, const Array *array) {
    const uintptr_t alignment = argument->wanted->alignment;
    if (!(array->flags & ARRAY_ALIGNED) || (alignment && (uintptr_t)array->data % alignment)) return NEEDS_A_COPY;
    for (int d = 0; d < array->rank; d++) {
        halide_dimension_t *dim = &argument->buffer.dim[d];
        const int32_t actual = dim->stride;
        if (!apply(call, argument->axes[d].stride, &dim->stride)) return UNDECIDED;
        // NumPy's stride for an axis of one element means nothing.
        if (dim->stride != actual && dim->extent > 1) return NEEDS_A_COPY;
    }
    return SUITS;
}

// The strides that the pipeline fixes are kept, and each other dimension lies outside all before it.
// Gives the number of elements that they span, or 0.
static int64_t choose_strides(const Call *call, Argument *argument) {
    halide_dimension_t *dim = argument->buffer.dim;
    int64_t span = 1;
    for (int d = 0; d < argument->wanted->rank; d++) dim[d].stride = 1;
    argument->has_strides = true;
    for (int is_free = 0; is_free < 2; is_free++)
        for (int d = 0; d < argument->wanted->rank; d++) {
            if (argument->axes[d].is_free != is_free) continue;
            dim[d].stride = (int32_t)span;
            if (!apply(call, argument->axes[d].stride, &dim[d].stride) || dim[d].stride < (is_free ? span : 1)) return 0;
            if ((int64_t)dim[d].stride * dim[d].extent > span) span = (int64_t)dim[d].stride * dim[d].extent;
            if (!fits_int32(span)) return 0;
        }
    return overlaps_itself(&argument->buffer) ? 0 : span;
}

// Gives NumPy's shape, or with a `step` its strides in bytes.
static PyObject *axes_tuple(const halide_buffer_t *buffer, Py_ssize_t step) {
    PyObject *tuple = PyTuple_New(buffer->dimensions);
    for (int axis = 0; tuple && axis < buffer->dimensions; axis++) {
        const halide_dimension_t dim = buffer->dim[buffer->dimensions - 1 - axis];
        PyObject *number = PyLong_FromSsize_t(step ? step * dim.stride : dim.extent);
        if (!number || PyTuple_SetItem(tuple, axis, number)) return Py_DecRef(tuple), NULL;
    }
    return tuple;
}

// Whether NumPy would choose the same strides. Those that it gives to an empty array are all 0.
static bool is_dense(const halide_buffer_t *buffer) {
    int64_t span = 1;
    for (int d = 0; d < buffer->dimensions; span *= buffer->dim[d++].extent)
        if (buffer->dim[d].stride != span) return false;
    return span > 0;
}

static PyObject *aligned_view(const Call *call, const Argument *argument, PyObject *make, PyObject *shape,
                              Py_ssize_t bytes) {
    const Py_ssize_t alignment = argument->wanted->alignment > ALIGNMENT ? argument->wanted->alignment : ALIGNMENT;
    PyObject *strides = axes_tuple(&argument->buffer, 1 << item_shift(argument)), *view = NULL;
    PyObject *memory = strides ? PyObject_CallFunction(make, "nO", bytes + alignment, item(call, BYTE)) : NULL;
    if (memory) {
        const Py_ssize_t offset = (alignment - (uintptr_t)((Array *)memory)->data % alignment) % alignment;
        view = PyObject_CallFunction(item(call, NDARRAY), "OOOnO", shape, kind_of(call, argument), memory, offset,
                                     strides);
    }
    Py_DecRef(strides), Py_DecRef(memory);
    return view;
}

static bool allocate(const Call *call, Argument *argument) {
    const int64_t bytes = choose_strides(call, argument) << item_shift(argument);
    PyObject *shape = bytes && bytes < INTPTR_MAX / 2 ? axes_tuple(&argument->buffer, 0) : NULL;
    if (!shape) return false;
    PyObject *make = item(call, argument->given || argument->wanted->is_filled ? EMPTY : ZEROS);
    if (bytes < WORTH_ALIGNING && argument->wanted->alignment <= 8 && is_dense(&argument->buffer))
        argument->made = (Array *)PyObject_CallFunctionObjArgs(make, shape, kind_of(call, argument), NULL);
    else argument->made = (Array *)aligned_view(call, argument, make, shape, (Py_ssize_t)bytes);
    Py_DecRef(shape);
    return argument->made && describe(argument, argument->made) && fit_of(call, argument, argument->made) == SUITS;
}

static bool copy_array(const Call *call, Array *to, Array *from) {
    return PyObject_SetItem(&to->head, item(call, ELLIPSIS), &from->head) == 0;
}

static bool lay_out(const Call *call, Argument *argument) {
    if (!argument->given) return allocate(call, argument);
    if (!describe(argument, argument->given)) return false;
    if (argument->wanted->role == OUTPUT && overlaps_itself(&argument->buffer)) return false;
    const Fit fit = fit_of(call, argument, argument->given);
    if (fit != NEEDS_A_COPY) return fit == SUITS;
    if (!allocate(call, argument)) return false;
    return argument->wanted->is_filled || copy_array(call, argument->made, argument->given);
}
