// The parts of CPython's stable ABI, as of 3.10, and of NumPy's that native.c uses. So no header of theirs is needed.
#pragma once
#include <stdint.h>

typedef intptr_t Py_ssize_t;

typedef struct PyObject {
    Py_ssize_t references;
    struct PyObject *type;
} PyObject;

typedef struct {
    const char *name;
    PyObject *(*function)(PyObject *, PyObject *const *, Py_ssize_t);
    int flags;
    const char *doc;
} PyMethodDef;

typedef struct {
    PyObject head;
    void *init;
    Py_ssize_t index;
    PyObject *copy;
    const char *name, *doc;
    Py_ssize_t size;
    PyMethodDef *methods;
    void *slots, *traverse, *clear, *free;
} PyModuleDef;

enum { METH_FASTCALL = 0x80, Py_EQ = 2 };

char *PyBytes_AsString(PyObject *);
void PyErr_Clear(void);
PyObject *PyErr_Occurred(void);
void PyEval_RestoreThread(void *);
void *PyEval_SaveThread(void);
double PyFloat_AsDouble(PyObject *);
PyObject *PyList_GetItem(PyObject *, Py_ssize_t);
Py_ssize_t PyList_Size(PyObject *);
long long PyLong_AsLongLong(PyObject *);
PyObject *PyLong_FromSsize_t(Py_ssize_t);
PyObject *PyModuleDef_Init(PyModuleDef *);
PyObject *PyObject_CallFunction(PyObject *, const char *, ...);
PyObject *PyObject_CallFunctionObjArgs(PyObject *, ...);
int PyObject_IsTrue(PyObject *);
int PyObject_RichCompareBool(PyObject *, PyObject *, int);
int PyObject_SetItem(PyObject *, PyObject *, PyObject *);
PyObject *PySequence_GetItem(PyObject *, Py_ssize_t);
Py_ssize_t PySequence_Size(PyObject *);
PyObject *PyTuple_GetItem(PyObject *, Py_ssize_t);
PyObject *PyTuple_New(Py_ssize_t);
int PyTuple_SetItem(PyObject *, Py_ssize_t, PyObject *);
Py_ssize_t PyTuple_Size(PyObject *);
int PyType_IsSubtype(PyObject *, PyObject *);
PyObject *Py_BuildValue(const char *, ...);
void Py_DecRef(PyObject *);
void Py_IncRef(PyObject *);

// An ndarray starts so in NumPy 1 and 2. The buffer protocol is slower, and joined the stable ABI only in 3.11.
typedef struct {
    PyObject head;
    uint8_t *data;
    int rank;
    Py_ssize_t *shape, *strides;
    PyObject *base, *dtype;
    int flags;  // negative if writing to it should warn
} Array;

enum { ARRAY_ALIGNED = 0x100, ARRAY_WRITEABLE = 0x400 };
