#include <cmath>
#include <cstring>
#include <mutex>
#include <string>

extern "C" int halide_copy_to_host(void *, struct halide_buffer_t *);
extern "C" int halide_device_free(void *, struct halide_buffer_t *);

namespace farm_python {

// Keeps the latest error's text, which any of the pool's threads may report. All of a module's files share it.
inline std::string exchange_message(const char *text) {
    static std::mutex lock;
    static std::string message;
    std::lock_guard<std::mutex> guard(lock);
    std::string before = message;
    message = text;
    return before;
}

enum Role { scalar, input, output };

struct Parameter {
    const char *name;
    Role role;
    const char *type;
    int code, bits, rank;
};

// Rounds to the nearest float of 16 bits that has `fraction` bits after the point, and to an even one at a tie.
inline uint16_t narrowed(double number, int fraction) {
    const int bias = (1 << (14 - fraction)) - 1, infinity = 0x7fff >> fraction << fraction;
    const int sign = std::signbit(number) ? 0x8000 : 0;
    if (!std::isfinite(number)) return uint16_t(sign | infinity | (std::isnan(number) ? 1 << (fraction - 1) : 0));
    const int exponent = number == 0 || std::ilogb(number) < 1 - bias ? 1 - bias : std::ilogb(number);
    const int steps = int(std::nearbyint(std::ldexp(std::fabs(number), fraction - exponent)));
    const int bits = ((exponent + bias - 1) << fraction) + steps;
    return uint16_t(sign | (bits < infinity ? bits : infinity));
}

inline bool has_type(const Py_buffer &view, const Parameter &wanted) {
    const char *format = view.format ? view.format : "B";
    if (*format == '@' || *format == '=' || *format == '<') format++;
    if (!format[0] || format[1] || view.itemsize != (wanted.bits + 7) / 8) return false;
    if (wanted.bits == 1) return *format == '?';
    const char *letters = wanted.code == halide_type_int ? "bhilqn" : wanted.code == halide_type_float ? "efd" : "BHILQN";
    return std::strchr(letters, *format) != nullptr;
}

struct Argument {
    Py_buffer view;
    halide_buffer_t buffer;
    halide_dimension_t *dims = nullptr;
    halide_buffer_t *raw = nullptr;
    union {
        uint64_t whole;  // little-endian, so a narrower integer is its first bytes
        float single;
        double wide;
    };

    Argument() : view(), buffer(), whole(0) {}
    Argument(const Argument &) = delete;
    ~Argument() {
        if (buffer.device) halide_device_free(nullptr, &buffer);
        if (view.obj) PyBuffer_Release(&view);
        delete[] dims;
    }

    bool read_scalar(PyObject *given, const Parameter &wanted) {
        if (wanted.code == halide_type_handle) {
            whole = given == Py_None ? 0 : uintptr_t(given);
        } else if (wanted.code == halide_type_float || wanted.code == halide_type_bfloat) {
            const double number = wide = PyFloat_AsDouble(given);
            if (wanted.bits == 32) single = float(number);
            if (wanted.bits == 16) whole = narrowed(number, wanted.code == halide_type_float ? 10 : 7);
        } else if (wanted.bits == 1) {
            whole = PyNumber_Check(given) ? PyObject_IsTrue(given) : PyErr_BadArgument();
        } else if (PyObject *integer = PyNumber_Index(given)) {
            const bool is_signed = wanted.code == halide_type_int;
            whole = is_signed ? uint64_t(PyLong_AsLongLong(integer)) : PyLong_AsUnsignedLongLong(integer);
            Py_DECREF(integer);
            const uint64_t top = (is_signed && int64_t(whole) < 0 ? ~whole : whole) >> (wanted.bits - 1);
            if (top > !is_signed) PyErr_BadArgument();
        }
        if (!PyErr_Occurred()) return true;
        PyErr_Clear();
        PyErr_Format(PyExc_ValueError, "Invalid argument %s: Expected a %s, got %R", wanted.name, wanted.type, given);
        return false;
    }

    static bool refuse(const Parameter &wanted, const char *what) {
        PyErr_Clear();
        PyErr_Format(PyExc_ValueError, "Invalid argument %s: Expected %s", wanted.name, what);
        return false;
    }

    // An hl.Buffer, Halide's or farm's, has mins of its own and may be on a GPU.
    bool read_raw(PyObject *given) {
        if (PyObject *address = PyObject_CallMethod(given, "_get_raw_halide_buffer_t", nullptr)) {
            raw = static_cast<halide_buffer_t *>(PyLong_AsVoidPtr(address));
            Py_DECREF(address);
        }
        PyErr_Clear();
        if (raw && raw->host && !raw->device) {  // whatever this call puts on a GPU is then freed with it
            buffer = *raw, raw = &buffer;
            buffer.flags = halide_buffer_flag_host_dirty;
        }
        return raw != nullptr;
    }

    bool read_buffer(PyObject *given, const Parameter &wanted) {
        if (read_raw(given)) return true;
        if (PyObject_GetBuffer(given, &view, wanted.role == output ? PyBUF_RECORDS : PyBUF_RECORDS_RO) < 0) {
            view.obj = nullptr;
            return refuse(wanted, wanted.role == output ? "an array that can be written" : "an array");
        }
        if (view.ndim != wanted.rank) {
            PyErr_Format(PyExc_ValueError, "Invalid argument %s: Expected %d dimensions, got %d", wanted.name,
                         wanted.rank, view.ndim);
            return false;
        }
        if (!has_type(view, wanted)) {
            PyErr_Format(PyExc_RuntimeError, "Halide Runtime Error: -3 (%s must be an array of %s)", wanted.name,
                         wanted.type);
            return false;
        }
        // As in Halide, an array in Fortran's order keeps its axes. One that is in both orders counts as C's.
        const bool is_reversed = PyBuffer_IsContiguous(&view, 'C');
        if (!is_reversed && !PyBuffer_IsContiguous(&view, 'F')) return refuse(wanted, "a contiguous array");
        if (uintptr_t(view.buf) % view.itemsize) return refuse(wanted, "an aligned array");
        dims = new halide_dimension_t[view.ndim + 1];
        int64_t stride = 1;
        for (int d = 0; d < view.ndim; d++) {
            const int64_t extent = view.shape[is_reversed ? view.ndim - 1 - d : d];
            if (extent > INT32_MAX || stride > INT32_MAX) return refuse(wanted, "extents and strides under 2**31");
            dims[d] = halide_dimension_t(0, int32_t(extent), int32_t(stride));
            stride *= extent;
        }
        // A null host would make the call a bounds query.
        buffer.host = view.buf ? static_cast<uint8_t *>(view.buf) : reinterpret_cast<uint8_t *>(dims);
        buffer.flags = halide_buffer_flag_host_dirty;
        buffer.type = halide_type_t(halide_type_code_t(wanted.code), uint8_t(wanted.bits));
        buffer.dimensions = view.ndim;
        buffer.dim = dims;
        raw = &buffer;
        return true;
    }
};

template<int count>
PyObject *call(const char *name, int (*pipeline)(void **), const Parameter (&parameters)[count], PyObject *positional,
               PyObject *keywords) {
    const Py_ssize_t passed = PyTuple_Size(positional), all = passed + (keywords ? PyDict_Size(keywords) : 0);
    if (all != count) return PyErr_Format(PyExc_ValueError, "%s takes %d arguments, not %zd", name, count, all);
    Argument arguments[count];
    void *argv[count];
    for (int i = 0; i < count; i++) {
        const Parameter &wanted = parameters[i];
        PyObject *given = i < passed ? PyTuple_GetItem(positional, i) : PyDict_GetItemString(keywords, wanted.name);
        if (!given) return PyErr_Format(PyExc_ValueError, "%s lacks its argument %s", name, wanted.name);
        Argument &each = arguments[i];
        if (!(wanted.role == scalar ? each.read_scalar(given, wanted) : each.read_buffer(given, wanted))) return nullptr;
        argv[i] = wanted.role == scalar ? static_cast<void *>(&each.whole) : each.raw;
    }
    int code;
    Py_BEGIN_ALLOW_THREADS
    code = pipeline(argv);
    for (int i = 0; i < count && !code; i++)
        if (parameters[i].role == output && arguments[i].raw->device) code = halide_copy_to_host(nullptr, arguments[i].raw);
    Py_END_ALLOW_THREADS
    if (!code) Py_RETURN_NONE;
#ifdef HALIDE_PYTHON_EXTENSION_OMIT_ERROR_AND_PRINT_HANDLERS
    return PyErr_Format(PyExc_ValueError, "Halide error %d", code);
#else
    return PyErr_Format(PyExc_RuntimeError, "Halide Runtime Error: %d (%s)", code, exchange_message("").c_str());
#endif
}

}  // namespace farm_python
