/* The Python bindings: each checks its arguments, then runs a kernel without the GIL. _scan.pyi describes them. */
#include "arrays.h"

#include <math.h>
#include <string.h>

#include "pool.h"
#include "threads.h"

#define WITHOUT_GIL(statement) \
    do { Py_BEGIN_ALLOW_THREADS statement; Py_END_ALLOW_THREADS } while (0)

static const Path *usable_paths[4]; /* the fastest first, then NULL */

static void find_usable_paths(void) {
    int count = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
            __builtin_cpu_supports("avx512vl"))
            usable_paths[count++] = &avx512_path;
        usable_paths[count++] = &avx2_path;
    }
#endif
    usable_paths[count] = &portable_path;
}

/* Packed weights or a tape, with the path whose layout they have. Python sees a capsule named for the kind. */
typedef struct {
    const Path *path;
    float *packed;
    LayerShape layer;
    LinearShape linear;
    Tape tape;
} Handle;

static const char LAYER[] = "charlm.layer", LINEAR[] = "charlm.linear", TAPE[] = "charlm.tape";

static void free_contents(Handle *handle) {
    release(handle->packed);
    release(handle->tape.records);
}

static void free_capsule(PyObject *capsule) {
    Handle *handle = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
    free_contents(handle);
    PyMem_Free(handle);
}

static PyObject *finish_with_handle(Arrays *arrays, Handle contents, const char *kind) {
    Handle *handle = PyMem_Malloc(sizeof contents);
    require_memory(arrays, handle);
    PyObject *capsule = finish(arrays) ? PyCapsule_New(handle, kind, free_capsule) : NULL;
    if (capsule) {
        *handle = contents;
    } else {
        free_contents(&contents);
        PyMem_Free(handle);
    }
    return capsule;
}

static PyObject *finish_with_none(Arrays *arrays) { return finish(arrays) ? Py_NewRef(Py_None) : NULL; }

/* Converters for PyArg_ParseTuple. */

static int to_path(PyObject *name, const Path **path) {
    for (const Path **usable = usable_paths; *usable && PyUnicode_Check(name); usable++)
        if (!PyUnicode_CompareWithASCIIString(name, (*usable)->name)) {
            *path = *usable;
            return 1;
        }
    PyErr_Format(PyExc_ValueError, "this CPU has no path %R", name);
    return 0;
}

static int to_threads(PyObject *number, int *threads) {
    Size count = PyNumber_AsSsize_t(number, NULL);
    *threads = (int)larger(1, smaller(count, MAX_THREADS));
    return !PyErr_Occurred();
}

static int to_layer(PyObject *capsule, Handle **handle) { return !!(*handle = PyCapsule_GetPointer(capsule, LAYER)); }
static int to_linear(PyObject *capsule, Handle **handle) { return !!(*handle = PyCapsule_GetPointer(capsule, LINEAR)); }
static int to_tape(PyObject *capsule, Handle **handle) { return !!(*handle = PyCapsule_GetPointer(capsule, TAPE)); }

/* Check a layer's four weights, or their gradients, and fill in any sizes given as ANY. */
static Weights weights_of(Arrays *arrays, PyObject *const objects[4], Kind kind, LayerShape *shape) {
    Weights weights = {0};
    Size gate_rows = ANY, extra_rows = shape->cell->extra_rows;
    weights.hidden_weight = ARRAY(arrays, objects[1], "hidden_weight", kind, &gate_rows, &shape->hidden);
    require(arrays, gate_rows > 0 && gate_rows == shape->cell->gates * shape->hidden, "hidden_weight has the wrong shape");
    if (shape->inputs) {
        weights.input_weight = ARRAY(arrays, objects[0], "input_weight", kind, &gate_rows, &shape->inputs);
        weights.bias = ARRAY(arrays, objects[2], "bias", kind, &gate_rows);
        require(arrays, shape->inputs > 0, "input_weight has the wrong shape");
    }
    if (extra_rows == 1) weights.extra = ARRAY(arrays, objects[3], "the extra weight", kind, &shape->hidden);
    if (extra_rows > 1) weights.extra = ARRAY(arrays, objects[3], "the extra weight", kind, &extra_rows, &shape->hidden);
    return weights;
}

static PyObject *paths(PyObject *module, PyObject *unused) {
    PyObject *names = PyList_New(0);
    for (const Path **path = usable_paths; names && *path; path++) {
        PyObject *name = PyUnicode_FromString((*path)->name);
        if (!name || PyList_Append(names, name)) Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static PyObject *borrow_threads(PyObject *module, PyObject *arguments) {
    const char *library;
    return PyArg_ParseTuple(arguments, "y", &library) ? PyBool_FromLong(borrow_openmp(library)) : NULL;
}

static PyObject *pack_layer(PyObject *module, PyObject *arguments) {
    Handle layer = {0};
    const char *name;
    PyObject *objects[4];
    int threads;
    if (!PyArg_ParseTuple(arguments, "O&s(OOOO)O&", to_path, &layer.path, &name, &objects[0], &objects[1], &objects[2],
                          &objects[3], to_threads, &threads))
        return NULL;
    const Cell *cell = layer.path->cells;
    while (cell->name && strcmp(cell->name, name)) cell++;
    if (!cell->name) return PyErr_Format(PyExc_ValueError, "there is no compiled cell %s", name);

    Arrays arrays = {0};
    layer.layer = (LayerShape){cell, objects[0] == Py_None ? 0 : ANY, ANY};
    Weights weights = weights_of(&arrays, objects, FLOATS, &layer.layer);
    if (!arrays.failed) WITHOUT_GIL(layer.packed = layer.path->pack_layer(layer.layer, weights, threads));
    require_memory(&arrays, layer.packed);
    return finish_with_handle(&arrays, layer, LAYER);
}

static PyObject *scan_forward(PyObject *module, PyObject *arguments) {
    Handle *layer;
    PyObject *inputs, *ids, *resets, *first_state, *outputs, *last_state;
    int threads, keep_tape;
    if (!PyArg_ParseTuple(arguments, "O&OOOOOOO&p", to_layer, &layer, &inputs, &ids, &resets, &first_state, &outputs,
                          &last_state, to_threads, &threads, &keep_tape))
        return NULL;

    Arrays arrays = {0};
    LayerShape shape = layer->layer;
    Scan scan = {.steps = ANY, .rows = ANY};
    Size entries = ANY, gates = shape.cell->gates * shape.hidden, state = shape.cell->state_parts * shape.hidden;
    if (shape.inputs) {
        require(&arrays, ids == Py_None, "this layer takes vectors, not ids");
        scan.inputs = ARRAY(&arrays, inputs, "inputs", FLOATS, &scan.steps, &scan.rows, &shape.inputs);
    } else {
        scan.inputs = ARRAY(&arrays, inputs, "table", FLOATS, &entries, &gates);
        scan.ids = ARRAY(&arrays, ids, "ids", IDS, &scan.steps, &scan.rows);
        for (Size at = 0; !arrays.failed && at < scan.steps * scan.rows; at++)
            require(&arrays, 0 <= scan.ids[at] && scan.ids[at] < entries, "an id is outside the table");
    }
    scan.first_state = ARRAY(&arrays, first_state, "state", FLOATS, &scan.rows, &state);
    if (resets != Py_None) scan.resets = ARRAY(&arrays, resets, "resets", FLAGS, &scan.steps, &scan.rows);
    scan.outputs = ARRAY(&arrays, outputs, "outputs", FLOATS_OUT, &scan.steps, &scan.rows, &shape.hidden);
    scan.last_state = ARRAY(&arrays, last_state, "last_state", FLOATS_OUT, &scan.rows, &state);
    require(&arrays, !keep_tape || (scan.steps && scan.rows), "an empty scan has no tape");

    Handle kept = {.path = layer->path, .tape = {shape, scan.steps, scan.rows, .table_entries = entries}};
    bool done = false;
    if (!arrays.failed)
        WITHOUT_GIL(done = layer->path->scan_forward(shape, layer->packed, scan, keep_tape ? &kept.tape : NULL, threads));
    require_memory(&arrays, done);
    return keep_tape ? finish_with_handle(&arrays, kept, TAPE) : finish_with_none(&arrays);
}

static PyObject *scan_backward(PyObject *module, PyObject *arguments) {
    Handle *kept;
    PyObject *objects[4], *d_objects[4], *d_outputs, *d_last_state, *d_inputs, *d_first_state;
    int threads;
    if (!PyArg_ParseTuple(arguments, "O&(OOOO)OOOO(OOOO)O&", to_tape, &kept, &objects[0], &objects[1], &objects[2],
                          &objects[3], &d_outputs, &d_last_state, &d_inputs, &d_first_state, &d_objects[0],
                          &d_objects[1], &d_objects[2], &d_objects[3], to_threads, &threads))
        return NULL;

    Arrays arrays = {0};
    Tape tape = kept->tape;
    LayerShape shape = tape.shape;
    Size gates = shape.cell->gates * shape.hidden, state = shape.cell->state_parts * shape.hidden;
    Weights weights = weights_of(&arrays, objects, FLOATS, &shape);
    Gradients gradients = {.weights = weights_of(&arrays, d_objects, FLOATS_OUT, &shape)};
    gradients.outputs = ARRAY(&arrays, d_outputs, "d_outputs", FLOATS, &tape.steps, &tape.rows, &shape.hidden);
    gradients.last_state = ARRAY(&arrays, d_last_state, "d_last_state", FLOATS, &tape.rows, &state);
    gradients.first_state = ARRAY(&arrays, d_first_state, "d_first_state", FLOATS_OUT, &tape.rows, &state);
    gradients.inputs = shape.inputs
                           ? ARRAY(&arrays, d_inputs, "d_inputs", FLOATS_OUT, &tape.steps, &tape.rows, &shape.inputs)
                           : ARRAY(&arrays, d_inputs, "d_table", FLOATS_OUT, &tape.table_entries, &gates);
    require(&arrays, kept->tape.records, "the tape was used before");
    if (!arrays.failed) {
        bool done;
        kept->tape.records = NULL;
        WITHOUT_GIL(done = kept->path->scan_backward(&tape, weights, gradients, threads));
        release(tape.records);
        require_memory(&arrays, done);
    }
    return finish_with_none(&arrays);
}

static PyObject *pack_linear(PyObject *module, PyObject *arguments) {
    Handle layer = {.linear = {ANY, ANY, ANY}};
    PyObject *weight_object, *bias_object;
    int threads;
    if (!PyArg_ParseTuple(arguments, "O&OOO&", to_path, &layer.path, &weight_object, &bias_object, to_threads, &threads))
        return NULL;

    Arrays arrays = {0};
    LinearShape *shape = &layer.linear;
    const float *weight = ARRAY(&arrays, weight_object, "weight", FLOATS, &shape->outputs, &shape->inputs);
    const float *bias = bias_object == Py_None ? NULL : ARRAY(&arrays, bias_object, "bias", FLOATS, &shape->outputs);
    require(&arrays, shape->outputs && shape->inputs, "weight has the wrong shape");
    if (!arrays.failed) WITHOUT_GIL(layer.packed = layer.path->pack_linear(*shape, weight, bias, threads));
    require_memory(&arrays, layer.packed);
    return finish_with_handle(&arrays, layer, LINEAR);
}

static PyObject *linear_forward(PyObject *module, PyObject *arguments) {
    Handle *layer;
    PyObject *inputs_object, *outputs_object;
    int normalize, threads;
    if (!PyArg_ParseTuple(arguments, "O&pOOO&", to_linear, &layer, &normalize, &inputs_object, &outputs_object,
                          to_threads, &threads))
        return NULL;

    Arrays arrays = {0};
    LinearShape shape = layer->linear;
    const float *inputs = ARRAY(&arrays, inputs_object, "inputs", FLOATS, &shape.rows, &shape.inputs);
    float *outputs = ARRAY(&arrays, outputs_object, "outputs", FLOATS_OUT, &shape.rows, &shape.outputs);
    bool done = false;
    if (!arrays.failed)
        WITHOUT_GIL(done = layer->path->linear_forward(shape, layer->packed, normalize, inputs, outputs, threads));
    require_memory(&arrays, done);
    return finish_with_none(&arrays);
}

static PyObject *linear_backward(PyObject *module, PyObject *arguments) {
    const Path *path;
    PyObject *objects[6];
    int threads;
    if (!PyArg_ParseTuple(arguments, "O&OOOOOOO&", to_path, &path, &objects[0], &objects[1], &objects[2], &objects[3],
                          &objects[4], &objects[5], to_threads, &threads))
        return NULL;

    Arrays arrays = {0};
    LinearShape shape = {ANY, ANY, ANY};
    const float *weight = ARRAY(&arrays, objects[0], "weight", FLOATS, &shape.outputs, &shape.inputs);
    const float *inputs = ARRAY(&arrays, objects[1], "inputs", FLOATS, &shape.rows, &shape.inputs);
    const float *d_outputs = ARRAY(&arrays, objects[2], "d_outputs", FLOATS, &shape.rows, &shape.outputs);
    float *d_inputs = ARRAY(&arrays, objects[3], "d_inputs", FLOATS_OUT, &shape.rows, &shape.inputs);
    float *d_weight = ARRAY(&arrays, objects[4], "d_weight", FLOATS_OUT, &shape.outputs, &shape.inputs);
    float *d_bias = ARRAY(&arrays, objects[5], "d_bias", FLOATS_OUT, &shape.outputs);
    require(&arrays, shape.rows && shape.inputs && shape.outputs, "the arrays must not be empty");
    bool done = false;
    if (!arrays.failed)
        WITHOUT_GIL(done = path->linear_backward(shape, weight, inputs, d_outputs, d_inputs, d_weight, d_bias, threads));
    require_memory(&arrays, done);
    return finish_with_none(&arrays);
}

static PyObject *log_softmax(PyObject *module, PyObject *arguments) {
    const Path *path;
    PyObject *object;
    int threads;
    if (!PyArg_ParseTuple(arguments, "O&OO&", to_path, &path, &object, to_threads, &threads)) return NULL;

    Arrays arrays = {0};
    Size rows = ANY, columns = ANY;
    float *logits = ARRAY(&arrays, object, "logits", FLOATS_OUT, &rows, &columns);
    if (!arrays.failed && columns) WITHOUT_GIL(path->log_softmax(logits, rows, columns, threads));
    return finish_with_none(&arrays);
}

static PyObject *draw(PyObject *module, PyObject *arguments) {
    const Path *path;
    PyObject *object;
    double temperature, uniform;
    if (!PyArg_ParseTuple(arguments, "O&Odd", to_path, &path, &object, &temperature, &uniform)) return NULL;

    Arrays arrays = {0};
    Size count = ANY, drawn = -1;
    const float *logits = ARRAY(&arrays, object, "logits", FLOATS, &count);
    require(&arrays, 0 <= temperature && temperature < INFINITY && 0 <= uniform && uniform <= 1,
            "temperature must be finite and not negative, and uniform between 0 and 1");
    if (!arrays.failed) WITHOUT_GIL(drawn = path->draw(logits, count, temperature, uniform));
    require(&arrays, drawn >= 0, "logits must have a finite maximum and no NaN");
    return finish(&arrays) ? PyLong_FromSsize_t(drawn) : NULL;
}

#define METHOD(name, flags) {#name, name, flags, NULL}

static PyMethodDef methods[] = {
    METHOD(paths, METH_NOARGS),
    METHOD(borrow_threads, METH_VARARGS),
    METHOD(pack_layer, METH_VARARGS),
    METHOD(scan_forward, METH_VARARGS),
    METHOD(scan_backward, METH_VARARGS),
    METHOD(pack_linear, METH_VARARGS),
    METHOD(linear_forward, METH_VARARGS),
    METHOD(linear_backward, METH_VARARGS),
    METHOD(log_softmax, METH_VARARGS),
    METHOD(draw, METH_VARARGS),
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_scan", .m_doc = "The compiled kernels.",
                                 .m_methods = methods};

PyMODINIT_FUNC PyInit__scan(void) {
    find_usable_paths();
    return PyModuleDef_Init(&definition);
}
