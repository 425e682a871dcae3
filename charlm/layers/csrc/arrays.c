/* Arrays arrive by the buffer protocol, so the extension needs neither NumPy's headers nor torch's. */
#include "arrays.h"

#include <string.h>

#include "threads.h"

static const struct {
    const char *name, *codes;
    Size bytes;
    bool written;
} dtypes[] = {
    [FLOATS] = {"float32", "f", 4},
    [FLOATS_OUT] = {"float32", "f", 4, true},
    [IDS] = {"int64", "lq", 8},
    [IDS_OUT] = {"int64", "lq", 8, true},
    [INTS] = {"int32", "il", 4},
    [INTS_OUT] = {"int32", "il", 4, true},
    [BYTES] = {"uint8", "B", 1},
    [FLAGS] = {"bool", "?", 1},
};

static bool has_dtype(const Py_buffer *view, Kind kind) {
    const char *code = view->format ? view->format : "B";
    if (*code == '@' || *code == '=' || *code == (PY_LITTLE_ENDIAN ? '<' : '>')) code++;
    return view->itemsize == dtypes[kind].bytes && strlen(code) == 1 && strchr(dtypes[kind].codes, *code);
}

static bool has_shape(const Py_buffer *view, int axes, Size *const shape[]) {
    if (view->ndim != axes) return false;
    for (int axis = 0; axis < axes; axis++) {
        if (*shape[axis] == ANY) *shape[axis] = view->shape[axis];
        if (*shape[axis] != view->shape[axis]) return false;
    }
    return true;
}

void *array_data(Arrays *arrays, PyObject *object, const char *name, Kind kind, int axes, Size *const shape[]) {
    if (arrays->failed) return NULL;
    arrays->failed = true;
    Py_buffer *view = &arrays->views[arrays->count];
    if (PyObject_GetBuffer(object, view, PyBUF_RECORDS_RO)) return NULL;
    arrays->count++;

    bool aligned = !view->len || (uintptr_t)view->buf % dtypes[kind].bytes == 0;
    if (!has_dtype(view, kind)) PyErr_Format(PyExc_TypeError, "%s must be %s", name, dtypes[kind].name);
    else if (!has_shape(view, axes, shape)) PyErr_Format(PyExc_ValueError, "%s has the wrong shape", name);
    else if (!PyBuffer_IsContiguous(view, 'C')) PyErr_Format(PyExc_ValueError, "%s must be contiguous", name);
    else if (!aligned) PyErr_Format(PyExc_ValueError, "%s must be aligned", name);
    else if (dtypes[kind].written && view->readonly) PyErr_Format(PyExc_ValueError, "%s must be writable", name);
    else arrays->failed = false;
    return arrays->failed ? NULL : view->buf;
}

void require(Arrays *arrays, bool condition, const char *message) {
    if (arrays->failed || condition) return;
    PyErr_SetString(PyExc_ValueError, message);
    arrays->failed = true;
}

void require_memory(Arrays *arrays, bool succeeded) {
    if (arrays->failed || succeeded) return;
    PyErr_NoMemory();
    arrays->failed = true;
}

bool finish(Arrays *arrays) {
    while (arrays->count) PyBuffer_Release(&arrays->views[--arrays->count]);
    return !arrays->failed;
}

const Path *usable_paths[4];

int to_path(PyObject *name, const Path **path) {
    for (const Path **usable = usable_paths; *usable && PyUnicode_Check(name); usable++)
        if (!PyUnicode_CompareWithASCIIString(name, (*usable)->name)) {
            *path = *usable;
            return 1;
        }
    PyErr_Format(PyExc_ValueError, "this CPU has no path %R", name);
    return 0;
}

int to_threads(PyObject *number, int *threads) {
    Size count = PyNumber_AsSsize_t(number, NULL);
    *threads = (int)larger(1, smaller(count, MAX_THREADS));
    return !PyErr_Occurred();
}
