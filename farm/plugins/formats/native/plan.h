// A plan says what one pipeline takes. in_wheel/plans.py writes it, and these are the state of one call made by it.
#pragma once
#include "abi.h"
#include "cpython.h"

// The items of a plan. From KINDS on there is one for each parameter: a buffer's dtype, or the classes of a scalar.
enum { WORDS, FAIL, NDARRAY, EMPTY, ZEROS, BYTE, ELLIPSIS, NONE, SEQUENCES, INTEGERS, KINDS };
enum { SCALAR, INPUT, OUTPUT };

// WORDS holds a Header, its Parameters, the Axes of all of those in order, and then formulas.
typedef struct {
    uint32_t entry[2];
    int32_t takes_context, count, axes;
} Header;

typedef struct {
    int32_t role, code, bits, rank, alignment;
    int32_t func;       // the same for the elements of a Tuple
    int32_t is_filled;  // the pipeline writes every element
} Parameter;

typedef struct {
    int32_t min, stride, length;  // where each formula starts in WORDS, or 0 for none
    int32_t is_free;              // nothing outside the buffer's own strides fixes this one
} Axis;

typedef struct {
    const Parameter *wanted;
    const Axis *axes;
    Array *given, *made;  // `made` is an output that was left out, or a copy in a layout that suits
    bool has_extents, has_strides, has_number;
    double number;
    union {
        int64_t whole;  // little-endian, so a narrower integer is its first bytes
        float single;
        double wide;
    } scalar;
    halide_buffer_t buffer;
} Argument;

typedef struct {
    PyObject *plan;
    const int32_t *words;
    int count;
    Argument *arguments;
} Call;

static inline PyObject *item(const Call *call, int index) { return PyTuple_GetItem(call->plan, index); }

static inline PyObject *kind_of(const Call *call, const Argument *argument) {
    return item(call, KINDS + (int)(argument - call->arguments));
}

static inline bool fits_int32(int64_t value) { return -INT32_MAX <= value && value <= INT32_MAX; }
