// A wheel's extension module. It makes a well-formed call of a pipeline from start to end, without the GIL while that
// runs. It declines any other before it has written anything, and Python then handles that or says what is wrong.
#include "layouts.h"

static bool is_one_of(PyObject *value, PyObject *classes) {
    const Py_ssize_t count = PyTuple_Size(classes);
    for (Py_ssize_t i = 0; i < count; i++)
        if (PyType_IsSubtype(value->type, PyTuple_GetItem(classes, i))) return true;
    return false;
}

// Rounds to even. The number is under 65520 in size, which would round to infinity.
static int64_t float16_bits(double number) {
    union {
        double value;
        int64_t bits;
    } size = {__builtin_fabs(number)}, scale;
    const int64_t exponent = size.value < 0x1p-14 ? -14 : (size.bits >> 52) - 1023;
    scale.bits = (1023 + 10 - exponent) << 52;
    const int32_t steps = (int32_t)(size.value * scale.value + 0x1p52 - 0x1p52);
    return (__builtin_signbit(number) ? 0x8000 : 0) | (((exponent + 14) << 10) + steps);
}

// NumPy warns of an overflow, so that is left to it.
static bool read_float(Argument *argument, PyObject *given) {
    const Parameter *wanted = argument->wanted;
    const double number = argument->number = argument->scalar.wide = PyFloat_AsDouble(given);
    if (number == -1 && PyErr_Occurred()) return false;
    argument->has_number = wanted->bits >= 32;
    if (wanted->bits == 64) return true;
    if (wanted->bits == 16 && wanted->code == halide_type_float)
        return __builtin_fabs(number) < 65520 && (argument->scalar.whole = float16_bits(number), true);
    argument->number = argument->scalar.single = (float)number;
    const uint32_t bits = (uint32_t)argument->scalar.whole;
    if (wanted->code == halide_type_bfloat) argument->scalar.whole = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return !__builtin_isinf(argument->number) == !__builtin_isinf(number);
}

static bool read_scalar(const Call *call, Argument *argument, PyObject *given) {
    const Parameter *wanted = argument->wanted;
    if (!is_one_of(given, kind_of(call, argument))) return false;
    if (wanted->code == halide_type_float || wanted->code == halide_type_bfloat) return read_float(argument, given);
    const int64_t whole = wanted->bits == 1 ? PyObject_IsTrue(given) : PyLong_AsLongLong(given);
    if (whole == -1 && PyErr_Occurred()) return false;
    argument->scalar.whole = whole;
    argument->has_number = fits_int32(whole), argument->number = (int32_t)whole;
    const int64_t top = whole >> (wanted->bits - 1);
    return top == 0 || top == (wanted->code == halide_type_int ? -1 : 1);
}

static bool read_array(const Call *call, Argument *argument, PyObject *given) {
    const bool is_output = argument->wanted->role == OUTPUT;
    if (is_output && given == item(call, NONE)) return true;
    PyObject *ndarray = item(call, NDARRAY);
    if (given->type != ndarray && (is_output || !PyType_IsSubtype(given->type, ndarray))) return false;
    Array *array = argument->given = (Array *)given;
    if (array->rank != argument->wanted->rank || !array->data) return false;
    if (PyObject_RichCompareBool(array->dtype, kind_of(call, argument), Py_EQ) != 1) return false;
    for (int d = 0; d < array->rank; d++) {
        const Py_ssize_t extent = array->shape[array->rank - 1 - d];
        if (!fits_int32(extent)) return false;
        argument->buffer.dim[d].extent = (int32_t)extent;
    }
    argument->has_extents = true;
    if (!is_output) return true;
    for (const Argument *other = call->arguments; other < argument; other++)
        if (other->wanted->role == OUTPUT && other->given && may_share_memory(other, argument)) return false;
    return array->flags > 0 && array->flags & ARRAY_WRITEABLE;
}

static bool take_shape(const Call *call, Argument *output, PyObject *shape) {
    const int rank = output->wanted->rank;
    if (!is_one_of(shape, item(call, SEQUENCES)) || PySequence_Size(shape) != rank) return false;
    for (int d = 0; d < rank; d++) {
        PyObject *number = PySequence_GetItem(shape, rank - 1 - d);
        const int64_t extent = number && is_one_of(number, item(call, INTEGERS)) ? PyLong_AsLongLong(number) : -1;
        Py_DecRef(number);
        if (extent < 0 || !fits_int32(extent)) return false;
        output->buffer.dim[d].extent = (int32_t)extent;
    }
    return true;
}

static bool infer_shape(const Call *call, Argument *output) {
    const Argument *sibling = NULL;
    for (const Argument *other = call->arguments; other < call->arguments + call->count && !sibling; other++)
        if (other->wanted->func == output->wanted->func && other->has_extents) sibling = other;
    for (int d = 0; d < output->wanted->rank; d++) {
        int32_t *extent = &output->buffer.dim[d].extent;
        if (sibling) *extent = sibling->buffer.dim[d].extent;
        else if (!output->axes[d].length || !apply(call, output->axes[d].length, extent) || *extent < 0) return false;
    }
    return true;
}

// Where several Funcs are left out, Python works out which of them `shape` is for.
static bool shape_outputs(const Call *call, PyObject *shape) {
    const bool is_asked = shape != item(call, NONE);
    const Argument *first = NULL;
    for (Argument *each = call->arguments; each < call->arguments + call->count; each++) {
        if (each->wanted->role != OUTPUT || each->given) continue;
        if (!first) first = each;
        if (is_asked && each->wanted->func != first->wanted->func) return false;
        if (!(is_asked ? take_shape(call, each, shape) : infer_shape(call, each))) return false;
        each->has_extents = true;
    }
    return first || !is_asked;
}

static bool prepare(const Call *call, PyObject *const *given) {
    Argument *const first = call->arguments, *const end = first + call->count;
    for (Argument *each = first; each < end; each++)
        if (!(each->wanted->role == SCALAR ? read_scalar : read_array)(call, each, *given++)) return false;
    if (!shape_outputs(call, *given)) return false;
    for (Argument *each = first; each < end; each++)
        if (each->wanted->role != SCALAR && !lay_out(call, each)) return false;
    for (Argument *each = first; each < end; each++)
        for (int d = 0; d < each->wanted->rank; d++)
            if (!apply(call, each->axes[d].min, &each->buffer.dim[d].min)) return false;
    return true;
}

static PyObject *outputs_of(const Call *call) {
    int count = 0;
    while (count < call->count && call->arguments[call->count - 1 - count].wanted->role == OUTPUT) count++;
    const Argument *outputs = call->arguments + call->count - count;
    for (int i = 0; i < count; i++)
        if (outputs[i].given && outputs[i].made && !copy_array(call, outputs[i].given, outputs[i].made)) return NULL;
    PyObject *tuple = count > 1 ? PyTuple_New(count) : NULL;
    for (int i = 0; i < count && (tuple || count == 1); i++) {
        PyObject *output = &(outputs[i].given ? outputs[i].given : outputs[i].made)->head;
        Py_IncRef(output);
        if (count == 1) return output;
        PyTuple_SetItem(tuple, i, output);
    }
    return tuple;
}

static PyObject *run(const Call *call, const Header *header) {
    void *context = NULL, *argv[call->count + 1];
    argv[0] = &context;
    for (int i = 0; i < call->count; i++) {
        Argument *each = &call->arguments[i];
        argv[i + 1] = each->wanted->role == SCALAR ? (void *)&each->scalar : &each->buffer;
    }
    int (*pipeline)(void **);
    __builtin_memcpy(&pipeline, header->entry, sizeof pipeline);
    void *thread = PyEval_SaveThread();
    const int code = pipeline(argv + !header->takes_context);
    PyEval_RestoreThread(thread);
    return code ? PyObject_CallFunction(item(call, FAIL), "i", code) : outputs_of(call);
}

// `given` has each argument and then `shape`. Returns false to decline.
static bool call_by(PyObject *plan, PyObject *const *given, Py_ssize_t count, PyObject **result) {
    const Header *header = (const Header *)PyBytes_AsString(PyTuple_GetItem(plan, WORDS));
    if (header->count + 1 != count) return false;
    const Parameter *wanted = (const Parameter *)(header + 1);
    const Axis *axes = (const Axis *)(wanted + header->count);
    Argument arguments[header->count];
    halide_dimension_t dims[header->axes + 1];
    __builtin_memset(dims, 0, sizeof dims);
    for (int i = 0, at = 0; i < header->count; at += wanted[i++].rank) {
        const halide_buffer_t buffer = {.type = {wanted[i].code, wanted[i].bits, 1}, wanted[i].rank, dims + at, NULL};
        arguments[i] = (Argument){.wanted = wanted + i, .axes = axes + at, .buffer = buffer};
    }
    const Call call = {plan, (const int32_t *)header, header->count, arguments};
    const bool is_taken = prepare(&call, given);
    if (is_taken) *result = run(&call, header);
    else PyErr_Clear();
    for (int i = 0; i < header->count; i++) Py_DecRef((PyObject *)arguments[i].made);
    return is_taken;
}

// call(plans, *arguments, shape) uses the first plan that takes the arguments. It gives None if there is none.
static PyObject *call(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    (void)module;
    PyObject *result;
    for (Py_ssize_t i = 0; count && i < PyList_Size(given[0]); i++)
        if (call_by(PyList_GetItem(given[0], i), given + 1, count - 1, &result)) return result;
    return Py_BuildValue("");
}

static PyMethodDef methods[] = {{"call", call, METH_FASTCALL, NULL}, {0}};
static PyModuleDef definition = {.head = {1, NULL}, .name = "native", .methods = methods};

PyObject *PyInit_native(void) { return PyModuleDef_Init(&definition); }
