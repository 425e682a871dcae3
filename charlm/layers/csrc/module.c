/* The Python bindings: each checks its arguments, then runs a kernel without the GIL. _kernels.pyi describes them. */
#include "handles.h"
#include "step_module.h"

#include <math.h>
#include <string.h>

/* Check a layer's four weights, or their gradients, and fill in any sizes given as ANY. */
static Weights weights_of(Arrays *arrays, PyObject *const objects[4], Kind kind, LayerShape *shape) {
    Weights weights = {0};
    Size gate_rows = ANY, extra_rows = shape->cell->extra_rows;
    weights.hidden_weight = ARRAY(arrays, objects[1], "hidden_weight", kind, &gate_rows, &shape->hidden);
    require(arrays, gate_rows > 0 && gate_rows == shape->cell->gates * shape->hidden,
            "hidden_weight has the wrong shape");
    if (shape->inputs) {
        weights.input_weight = ARRAY(arrays, objects[0], "input_weight", kind, &gate_rows, &shape->inputs);
        weights.bias = ARRAY(arrays, objects[2], "bias", kind, &gate_rows);
        require(arrays, shape->inputs > 0, "input_weight has the wrong shape");
    }
    if (extra_rows == 1) weights.extra = ARRAY(arrays, objects[3], "extra weight", kind, &shape->hidden);
    if (extra_rows > 1) weights.extra = ARRAY(arrays, objects[3], "extra weight", kind, &extra_rows, &shape->hidden);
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

static PyObject *has_amx(PyObject *module, PyObject *name) {
    const Path *path;
    return to_path(name, &path) ? PyBool_FromLong(path->has_amx()) : NULL;
}

static PyObject *share_cores(PyObject *module, PyObject *arguments) {
    int share;
    if (!PyArg_ParseTuple(arguments, "p", &share)) return NULL;
    follow_load(share);
    return Py_NewRef(Py_None);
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
    require(&arrays, entries <= INT32_MAX, "the table is too large");

    Handle kept = {.path = layer->path, .tape = {shape, scan.steps, scan.rows, entries}};
    Tape *tape = keep_tape ? &kept.tape : NULL;
    bool done = false;
    if (!arrays.failed) WITHOUT_GIL(done = layer->path->scan_forward(shape, layer->packed, scan, tape, threads));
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
                           : ARRAY(&arrays, d_inputs, "d_table", FLOATS_OUT, &tape.entries, &gates);
    if (!arrays.failed) tape.records = __atomic_exchange_n(&kept->tape.records, NULL, __ATOMIC_SEQ_CST);
    require(&arrays, tape.records, "the tape was used before");
    if (!arrays.failed) {
        bool done;
        WITHOUT_GIL(done = kept->path->scan_backward(&tape, weights, gradients, threads));
        release(tape.records);
        require_memory(&arrays, done);
    }
    return finish_with_none(&arrays);
}

static PyObject *pack_linear(PyObject *module, PyObject *arguments) {
    Handle layer = {.linear = {ANY, ANY, ANY}};
    PyObject *weight_object, *bias_object;
    int normalize, threads;
    if (!PyArg_ParseTuple(arguments, "O&OOpO&", to_path, &layer.path, &weight_object, &bias_object, &normalize,
                          to_threads, &threads))
        return NULL;
    layer.normalize = normalize;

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
    int threads;
    if (!PyArg_ParseTuple(arguments, "O&OOO&", to_linear, &layer, &inputs_object, &outputs_object, to_threads,
                          &threads))
        return NULL;

    Arrays arrays = {0};
    LinearShape shape = layer->linear;
    const float *inputs = ARRAY(&arrays, inputs_object, "inputs", FLOATS, &shape.rows, &shape.inputs);
    float *outputs = ARRAY(&arrays, outputs_object, "outputs", FLOATS_OUT, &shape.rows, &shape.outputs);
    bool done = false;
    if (!arrays.failed)
        WITHOUT_GIL(done = layer->path->linear_forward(shape, layer->packed, layer->normalize, inputs, outputs,
                                                       threads));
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
    float *d_inputs = NULL;
    if (objects[3] != Py_None)
        d_inputs = ARRAY(&arrays, objects[3], "d_inputs", FLOATS_OUT, &shape.rows, &shape.inputs);
    float *d_weight = ARRAY(&arrays, objects[4], "d_weight", FLOATS_OUT, &shape.outputs, &shape.inputs);
    float *d_bias = ARRAY(&arrays, objects[5], "d_bias", FLOATS_OUT, &shape.outputs);
    require(&arrays, shape.rows && shape.inputs && shape.outputs, "the arrays must not be empty");
    bool done = false;
    if (!arrays.failed)
        WITHOUT_GIL(done = path->linear_backward(shape, weight, inputs, d_outputs, d_inputs, d_weight, d_bias,
                                                 threads));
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

static PyObject *layer_norm(PyObject *module, PyObject *arguments) {
    const Path *path;
    PyObject *inputs, *mask, *d_outputs, *out;
    int threads;
    if (!PyArg_ParseTuple(arguments, "O&OOOOO&", to_path, &path, &inputs, &mask, &d_outputs, &out, to_threads,
                          &threads))
        return NULL;

    Arrays arrays = {0};
    Norm norm = {ANY, ANY};
    norm.inputs = ARRAY(&arrays, inputs, "inputs", FLOATS, &norm.rows, &norm.columns);
    if (mask != Py_None) norm.mask = ARRAY(&arrays, mask, "mask", FLOATS, &norm.rows, &norm.columns);
    if (d_outputs != Py_None)
        norm.d_outputs = ARRAY(&arrays, d_outputs, "d_outputs", FLOATS, &norm.rows, &norm.columns);
    norm.out = ARRAY(&arrays, out, "out", FLOATS_OUT, &norm.rows, &norm.columns);
    bool done = false;
    if (!arrays.failed) WITHOUT_GIL(done = path->layer_norm(norm, threads));
    require_memory(&arrays, done);
    return finish_with_none(&arrays);
}

static PyObject *cross_entropy(PyObject *module, PyObject *arguments) {
    const Path *path;
    PyObject *logits, *targets, *gradient;
    CrossEntropy loss = {ANY, ANY};
    int threads;
    if (!PyArg_ParseTuple(arguments, "O&OOOfO&", to_path, &path, &logits, &targets, &gradient, &loss.smoothing,
                          to_threads, &threads))
        return NULL;

    Arrays arrays = {0};
    loss.logits = ARRAY(&arrays, logits, "logits", FLOATS, &loss.rows, &loss.columns);
    loss.targets = ARRAY(&arrays, targets, "targets", IDS, &loss.rows);
    loss.gradient = ARRAY(&arrays, gradient, "gradient", FLOATS_OUT, &loss.rows, &loss.columns);
    for (Size row = 0; !arrays.failed && row < loss.rows; row++)
        require(&arrays, loss.targets[row] < loss.columns, "a target is outside the logits");
    double mean = 0;
    bool done = false;
    if (!arrays.failed) WITHOUT_GIL(done = path->cross_entropy(loss, &mean, threads));
    require_memory(&arrays, done);
    return finish(&arrays) ? PyFloat_FromDouble(mean) : NULL;
}

static PyObject *sum_of_squares(PyObject *module, PyObject *arguments) {
    const Path *path;
    PyObject *object;
    int threads;
    if (!PyArg_ParseTuple(arguments, "O&OO&", to_path, &path, &object, to_threads, &threads)) return NULL;

    Arrays arrays = {0};
    Size count = ANY;
    const float *values = ARRAY(&arrays, object, "values", FLOATS, &count);
    double total = 0;
    bool done = false;
    if (!arrays.failed) WITHOUT_GIL(done = path->sum_of_squares(values, count, &total, threads));
    require_memory(&arrays, done);
    return finish(&arrays) ? PyFloat_FromDouble(total) : NULL;
}

static PyObject *adamw(PyObject *module, PyObject *arguments) {
    const Path *path;
    PyObject *gradient, *weight, *mean, *variance;
    AdamStep step = {.count = ANY};
    int threads;
    if (!PyArg_ParseTuple(arguments, "O&OOOOdddd(ddd)O&", to_path, &path, &gradient, &weight, &mean, &variance,
                          &step.number, &step.rate, &step.decay, &step.scale, &step.beta1, &step.beta2, &step.epsilon,
                          to_threads, &threads))
        return NULL;

    Arrays arrays = {0};
    step.gradient = ARRAY(&arrays, gradient, "gradient", FLOATS, &step.count);
    step.weight = ARRAY(&arrays, weight, "weight", FLOATS_OUT, &step.count);
    step.mean = ARRAY(&arrays, mean, "mean", FLOATS_OUT, &step.count);
    step.variance = ARRAY(&arrays, variance, "variance", FLOATS_OUT, &step.count);
    if (!arrays.failed) WITHOUT_GIL(path->adamw(step, threads));
    return finish_with_none(&arrays);
}

/* Check a table, and the rows, sizes and weights of some bags. */
static Bags bags_of(Arrays *arrays, PyObject *const objects[4], Kind table_kind) {
    Bags bags = {ANY, ANY, ANY, ANY};
    bags.table = ARRAY(arrays, objects[0], "table", table_kind, &bags.table_rows, &bags.width);
    bags.rows = ARRAY(arrays, objects[1], "rows", IDS, &bags.entries);
    bags.sizes = ARRAY(arrays, objects[2], "sizes", IDS, &bags.count);
    if (objects[3] != Py_None) bags.weights = ARRAY(arrays, objects[3], "weights", FLOATS, &bags.entries);
    if (arrays->failed) return bags;

    bool inside = true;
    for (Size at = 0; at < bags.entries; at++) inside &= (uint64_t)bags.rows[at] < (uint64_t)bags.table_rows;
    require(arrays, inside, "an id is outside the table");
    Size left = bags.entries, bag = 0;
    while (bag < bags.count && (uint64_t)bags.sizes[bag] <= (uint64_t)left) left -= bags.sizes[bag++];
    require(arrays, bag == bags.count && !left, "the sizes must add up to the number of rows");
    return bags;
}

static PyObject *sum_bags(PyObject *module, PyObject *arguments) {
    const Path *path;
    PyObject *objects[4], *sums_object;
    int threads;
    if (!PyArg_ParseTuple(arguments, "O&(OOOO)OO&", to_path, &path, &objects[0], &objects[1], &objects[2], &objects[3],
                          &sums_object, to_threads, &threads))
        return NULL;

    Arrays arrays = {0};
    Bags bags = bags_of(&arrays, objects, FLOATS);
    float *sums = ARRAY(&arrays, sums_object, "sums", FLOATS_OUT, &bags.count, &bags.width);
    if (!arrays.failed) WITHOUT_GIL(path->sum_bags(bags, sums, threads));
    return finish_with_none(&arrays);
}

static PyObject *adagrad(PyObject *module, PyObject *arguments) {
    const Path *path;
    PyObject *objects[4], *gradients_object, *squares_object;
    float rate, epsilon;
    int padding, threads;
    if (!PyArg_ParseTuple(arguments, "O&(OOOO)OOffpO&", to_path, &path, &objects[0], &objects[1], &objects[2],
                          &objects[3], &gradients_object, &squares_object, &rate, &epsilon, &padding, to_threads,
                          &threads))
        return NULL;

    Arrays arrays = {0};
    Bags bags = bags_of(&arrays, objects, FLOATS_OUT);
    bags.first_learnt = padding;
    const float *gradients = ARRAY(&arrays, gradients_object, "gradients", FLOATS, &bags.count, &bags.width);
    float *squares = ARRAY(&arrays, squares_object, "squares", FLOATS_OUT, &bags.table_rows);
    bool done = false;
    if (!arrays.failed) WITHOUT_GIL(done = path->adagrad(bags, gradients, squares, rate, epsilon, threads));
    require_memory(&arrays, done);
    return finish_with_none(&arrays);
}

#define METHOD(name, flags) {#name, name, flags, NULL}

static PyMethodDef methods[] = {
    METHOD(paths, METH_NOARGS),
    METHOD(has_amx, METH_O),
    METHOD(share_cores, METH_VARARGS),
    METHOD(pack_layer, METH_VARARGS),
    METHOD(scan_forward, METH_VARARGS),
    METHOD(scan_backward, METH_VARARGS),
    METHOD(pack_linear, METH_VARARGS),
    METHOD(linear_forward, METH_VARARGS),
    METHOD(linear_backward, METH_VARARGS),
    METHOD(log_softmax, METH_VARARGS),
    METHOD(step, METH_VARARGS),
    METHOD(draw, METH_VARARGS),
    METHOD(layer_norm, METH_VARARGS),
    METHOD(cross_entropy, METH_VARARGS),
    METHOD(sum_of_squares, METH_VARARGS),
    METHOD(adamw, METH_VARARGS),
    METHOD(sum_bags, METH_VARARGS),
    METHOD(adagrad, METH_VARARGS),
    {0},
};

extern PyMethodDef count_methods[], key_methods[];

static int add_other_methods(PyObject *module) {
    return PyModule_AddFunctions(module, count_methods) ? -1 : PyModule_AddFunctions(module, key_methods);
}

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, add_other_methods},
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernels", .m_doc = "The compiled kernels.",
                                 .m_methods = methods, .m_slots = slots};

PyMODINIT_FUNC PyInit__kernels(void) {
    find_usable_paths();
    return PyModuleDef_Init(&definition);
}
