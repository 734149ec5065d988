#ifndef HALIDE_PYTHON_EXTENSION_OMIT_MODULE_DEFINITION
#if !defined(HALIDE_PYTHON_EXTENSION_MODULE_NAME) || !defined(HALIDE_PYTHON_EXTENSION_FUNCTIONS)
#error "Define HALIDE_PYTHON_EXTENSION_MODULE_NAME, and HALIDE_PYTHON_EXTENSION_FUNCTIONS as X(first) X(second)."
#endif

namespace Halide {
namespace PythonExtensions {
#define X(name) PyObject *name(PyObject *, PyObject *, PyObject *);
HALIDE_PYTHON_EXTENSION_FUNCTIONS
#undef X
}
}

#define FARM_QUOTED(name) #name
#define FARM_NAME_OF(name) FARM_QUOTED(name)
#define FARM_JOINED(first, second) first##second
#define FARM_INITIALISER_OF(name) FARM_JOINED(PyInit_, name)

PyMODINIT_FUNC FARM_INITIALISER_OF(HALIDE_PYTHON_EXTENSION_MODULE_NAME)(void) {
#define X(name) {#name, (PyCFunction)(void (*)(void))Halide::PythonExtensions::name, METH_VARARGS | METH_KEYWORDS, nullptr},
    static PyMethodDef methods[] = {HALIDE_PYTHON_EXTENSION_FUNCTIONS{nullptr, nullptr, 0, nullptr}};
#undef X
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, FARM_NAME_OF(HALIDE_PYTHON_EXTENSION_MODULE_NAME), nullptr,
                                     -1, methods, nullptr, nullptr, nullptr, nullptr};
#ifndef HALIDE_PYTHON_EXTENSION_OMIT_ERROR_AND_PRINT_HANDLERS
    halide_set_error_handler([](void *, const char *text) {
        farm_python::exchange_message(text);
#ifdef HALIDE_PYTHON_EXTENSION_LOG_ERRORS_TO_STDERR
        const PyGILState_STATE state = PyGILState_Ensure();
        PySys_FormatStderr("%s\n", text);
        PyGILState_Release(state);
#endif
    });
    halide_set_custom_print([](void *, const char *text) {
        const PyGILState_STATE state = PyGILState_Ensure();
        PySys_FormatStdout("%s", text);
        PyGILState_Release(state);
    });
#endif
    return PyModule_Create(&definition);
}
#endif
