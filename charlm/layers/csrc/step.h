/* One token of one stream in one call: the counts, the recurrent layers, the head and the softmax. */
#pragma once

#include "counts.h"
#include "pool.h"

typedef struct {
    Handle **chain; /* the recurrent layers, then the linear ones */
    Size layers, length, widest;
    Scan scan;
    Handle *mixer, *gains; /* NULL without counts */
    Lookup lookup;
    int64_t end, reach;
    float *outputs;
    Size guess; /* the token whose logit gains `guess_boost` */
    float guess_boost;
    int softmax;
    float *damped, damping, sure; /* `damped` may be NULL */
} StepJob;

static bool apply_to_row(const Handle *layer, const float *inputs, float *outputs) {
    LinearShape shape = {1, layer->linear.inputs, layer->linear.outputs};
    return layer->path->linear_forward(shape, layer->packed, layer->normalize, inputs, outputs, 1);
}

/* The outputs, less a share of the cache's boost unless one of them is above `sure`. `Network.damped` is its twin. */
static void damp(const StepJob *job, Boost boost) {
    memcpy(job->damped, job->outputs, boost.columns * sizeof(float));
    int is_sure = 0;
    for (Size at = 0; at < boost.columns; at++) is_sure |= job->outputs[at] > job->sure;
    if (is_sure) return;
    for (int kind = 0; kind < FEATURES; kind++) boost.gains[kind] *= kind % TALLIES < INDEX_TALLIES ? 0 : -job->damping;
    boost.logits = job->damped;
    boost_rows(&boost, 0, 0);
}

/* Each layer's state is updated in place, and is its output. */
static bool take_step(const StepJob *job) {
    int64_t span[2] = {0};
    int32_t tokens[MOST_FOLLOWERS];
    float features[MOST_FOLLOWERS * FEATURES], gains[FEATURES];
    float *scratch = acquire(2 * job->widest), *state = job->scan.last_state;
    if (!scratch) return false;
    const Handle *last = job->chain[job->length - 1];
    Scan scan = job->scan;
    bool done = true;
    if (job->mixer) {
        Lookup lookup = job->lookup;
        lookup.queries = 1, lookup.ends = &job->end, lookup.reach = &job->reach;
        lookup.spans = span, lookup.tokens = tokens, lookup.features = features;
        lookup.mixed = scratch + job->widest;
        last->path->look_up(&lookup, 1);
        done = apply_to_row(job->mixer, lookup.mixed, scratch);
        for (Size at = 0; at < job->mixer->linear.outputs; at++) scratch[at] += scan.inputs[at];
        scan.inputs = scratch;
    }
    for (Size at = 0; done && at < job->layers; at++) {
        const Handle *layer = job->chain[at];
        scan.first_state = scan.last_state = scan.outputs = state;
        done = layer->path->scan_forward(layer->layer, layer->packed, scan, NULL, 1);
        scan.inputs = state;
        scan.ids = NULL;
        state += layer->layer.cell->state_parts * layer->layer.hidden;
    }
    if (done && job->gains) done = apply_to_row(job->gains, scan.inputs, gains);
    for (Size at = job->layers; done && at < job->length; at++) {
        float *outputs = at + 1 < job->length ? scratch + at % 2 * job->widest : job->outputs;
        done = apply_to_row(job->chain[at], scan.inputs, outputs);
        scan.inputs = outputs;
    }
    Boost boost = {.rows = 1, .columns = last->linear.outputs, .entries = span[1], .spans = span,
                   .tokens = tokens, .features = features, .logits = job->outputs, .gains = gains};
    if (done && job->gains) boost_rows(&boost, 0, 0);
    if (done) job->outputs[job->guess] += job->guess_boost;
    if (done && job->softmax) last->path->log_softmax(job->outputs, 1, last->linear.outputs, 1);
    if (done && job->gains && job->damped) damp(job, boost);
    release(scratch);
    return done;
}
