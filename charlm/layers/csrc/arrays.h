/* Checked access to the arguments of one call from Python. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "kernels.h"

#define WITHOUT_GIL(statement) \
    do { Py_BEGIN_ALLOW_THREADS statement; Py_END_ALLOW_THREADS } while (0)

typedef enum { FLOATS, FLOATS_OUT, IDS, IDS_OUT, INTS, INTS_OUT, BYTES, FLAGS } Kind;

enum { ANY = -1, MAX_ARRAYS = 16 };

/* After one refusal the later requests do nothing, so a caller makes them all and then looks at `failed` once. */
typedef struct {
    Py_buffer views[MAX_ARRAYS];
    int count;
    bool failed;
} Arrays;

/* The data of a contiguous array. Each length must match, or be ANY, and is then set to the array's. */
void *array_data(Arrays *arrays, PyObject *object, const char *name, Kind kind, int axes, Size *const shape[]);

/* ARRAY(&arrays, object, "name", FLOATS, &rows, &columns) */
#define ARRAY(arrays, object, name, kind, ...) \
    array_data(arrays, object, name, kind, sizeof((Size *[]){__VA_ARGS__}) / sizeof(Size *), (Size *[]){__VA_ARGS__})

/* Refuse with a ValueError unless the condition holds. */
void require(Arrays *arrays, bool condition, const char *message);

/* Raise MemoryError unless the kernel succeeded. */
void require_memory(Arrays *arrays, bool succeeded);

/* Let go of the arrays, and tell whether all went well. */
bool finish(Arrays *arrays);

extern const Path *usable_paths[4]; /* the fastest first, then NULL */

/* Converters for PyArg_ParseTuple. */
int to_path(PyObject *name, const Path **path);
int to_threads(PyObject *number, int *threads);
