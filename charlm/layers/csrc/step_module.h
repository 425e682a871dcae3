/* The Python binding of step.h. */
#pragma once

#include "handles.h"
#include "step.h"

/* In counts_module.c. It checks the arguments that all lookups share, and finds the text's length. */
Lookup lookup_of(Arrays *arrays, PyObject *index_and_settings, PyObject *embedding, PyObject *text, Size *length);

/* Fill the chain, and give the width of its outputs. */
static Size check_chain(Arrays *arrays, StepJob *job, PyObject *stack, PyObject *head) {
    LayerShape first = {0};
    Size width = 0;
    for (Size at = 0; !arrays->failed && at < job->length; at++) {
        bool recurrent = at < job->layers;
        Handle *link = recurrent ? PyCapsule_GetPointer(PyTuple_GetItem(stack, at), LAYER)
                                 : PyCapsule_GetPointer(PyTuple_GetItem(head, at - job->layers), LINEAR);
        if (!(job->chain[at] = link)) arrays->failed = true;
        else if (!at) first = link->layer;
        else if (!recurrent) require(arrays, link->linear.inputs == width, "the head does not fit the stack");
        else require(arrays, link->layer.cell == first.cell && link->layer.hidden == width &&
                     link->layer.inputs == width, "the layers do not fit each other");
        if (link) width = recurrent ? link->layer.hidden : link->linear.outputs;
        if (at + 1 < job->length) job->widest = larger(job->widest, width);
    }
    return width;
}

static void check_counts(Arrays *arrays, StepJob *job, PyObject *counts) {
    PyObject *index, *embedding, *text;
    arrays->failed = arrays->failed || !PyArg_ParseTuple(counts, "O&O&OOO", to_linear, &job->mixer, to_linear,
                                                         &job->gains, &index, &embedding, &text);
    if (arrays->failed) return;
    Size length = ANY;
    job->lookup = lookup_of(arrays, index, embedding, text, &length);
    if (arrays->failed) return;
    require(arrays, 0 < job->reach && job->reach <= job->end && job->end <= length,
            "a context is outside the text");
    LayerShape first = job->chain[0]->layer;
    LinearShape mixer = job->mixer->linear, gains = job->gains->linear;
    require(arrays, mixer.inputs == MIXTURES * job->lookup.mixed_width + SUMMARY && mixer.outputs == first.inputs &&
            gains.inputs == first.hidden && gains.outputs == FEATURES, "the counts do not fit the stack");
    job->widest = larger(job->widest, larger(mixer.inputs, mixer.outputs));
}

static PyObject *step(PyObject *module, PyObject *arguments) {
    PyObject *stack, *head, *inputs, *state, *outputs, *counts = NULL, *damped = NULL;
    StepJob job = {.scan = {.steps = 1, .rows = 1}};
    Size index, end = 0, reach = 0;
    if (!PyArg_ParseTuple(arguments, "O!O!OnOOp|OnnOff", &PyTuple_Type, &stack, &PyTuple_Type, &head, &inputs, &index,
                          &state, &outputs, &job.softmax, &counts, &end, &reach, &damped, &job.damping,
                          &job.sure))
        return NULL;
    job.end = end, job.reach = reach;
    job.layers = PyTuple_Size(stack), job.length = job.layers + PyTuple_Size(head);
    if (!job.layers || job.layers == job.length)
        return PyErr_Format(PyExc_ValueError, "a step needs a stack and a head");
    if (!(job.chain = PyMem_Calloc(job.length, sizeof *job.chain))) return PyErr_NoMemory();

    Arrays arrays = {0};
    Size width = check_chain(&arrays, &job, stack, head);
    if (counts) check_counts(&arrays, &job, counts);
    bool done = false;
    if (!arrays.failed) {
        LayerShape first = job.chain[0]->layer;
        Size entries = ANY, one = 1, columns = first.inputs ? first.inputs : first.cell->gates * first.hidden;
        Size state_width = first.cell->state_parts * first.hidden;
        const float *table = ARRAY(&arrays, inputs, "inputs", FLOATS, &entries, &columns);
        require(&arrays, 0 <= index && index < entries, "an id is outside the table");
        job.scan.ids = first.inputs ? NULL : &(int64_t){0};
        job.scan.last_state = ARRAY(&arrays, state, "state", FLOATS_OUT, &job.layers, &one, &state_width);
        job.outputs = ARRAY(&arrays, outputs, "outputs", FLOATS_OUT, &width);
        if (damped) job.damped = ARRAY(&arrays, damped, "damped", FLOATS_OUT, &width);
        if (!arrays.failed) {
            job.scan.inputs = table + index * columns;
            WITHOUT_GIL(done = take_step(&job));
        }
    }
    PyMem_Free(job.chain);
    require_memory(&arrays, done);
    return finish_with_none(&arrays);
}
