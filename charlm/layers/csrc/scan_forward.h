/* The forward scan of one layer. */
#pragma once

#include "records.h"

INLINE PackedLayer forward_weights(LayerShape shape, const float *memory) {
    Layout layout = layout_of(shape);
    Size gates = layout.gates;
    Packed input_weight = packed_at(memory, shape.inputs, gates);
    Packed hidden_weight = packed_at(packed_end(input_weight), shape.hidden, gates);
    float *bias = packed_end(hidden_weight), *extra = bias + gates;
    float *input_halves = extra + shape.cell->extra_rows * layout.slot;
    float *hidden_halves = input_halves + halves_floats(packed_floats(shape.inputs, gates));
    return (PackedLayer){input_weight, hidden_weight, bias, extra, input_halves, hidden_halves};
}

typedef struct {
    LayerShape shape;
    Weights from;
    PackedLayer to;
    Size shares;
} PackLayerJob;

static void pack_layer_share(const void *argument, Size share, int worker) {
    const PackLayerJob *job = argument;
    Size inputs = job->shape.inputs, hidden = job->shape.hidden;
    Range units = share_of(hidden, LANES, share, job->shares);
    for (Size gate = 0; units.count && gate < job->shape.cell->gates; gate++) {
        Size column = gate * padded(hidden) + units.first, row = gate * hidden + units.first;
        Packed hidden_weight = some_columns(job->to.hidden_weight, column, units.count);
        Packed input_weight = some_columns(job->to.input_weight, column, units.count);
        pack_transposed(hidden_weight, job->from.hidden_weight + row * hidden);
        if (inputs) pack_transposed(input_weight, job->from.input_weight + row * inputs);
    }
}

static float *pack_layer(LayerShape shape, Weights weights, int threads) {
    Layout layout = layout_of(shape);
    Size input_floats = packed_floats(shape.inputs, layout.gates);
    Size hidden_floats = packed_floats(shape.hidden, layout.gates);
    float *memory = acquire(input_floats + hidden_floats + layout.gates + shape.cell->extra_rows * layout.slot +
                            halves_floats(input_floats) + halves_floats(hidden_floats));
    if (!memory) return NULL;
    threads = threads_worth_using(scan_work(shape, 1, PACKING_WORK), threads);
    PackLayerJob job = {shape, weights, forward_weights(shape, memory), threads};
    run_tasks(pack_layer_share, &job, job.shares, threads);
    if (shape.inputs) copy_padding(job.to.bias, weights.bias, shape.cell->gates, shape.hidden);
    copy_padding(job.to.extra, weights.extra, shape.cell->extra_rows, shape.hidden);
    store_halves(job.to.input_weight, job.to.input_halves);
    store_halves(job.to.hidden_weight, job.to.hidden_halves);
    return memory;
}

typedef struct {
    LayerShape shape;
    PackedLayer weights;
    Scan scan;
    Size blocks;
    float *tape;    /* or NULL, and then a chunk's records are kept in scratch */
    float *scratch; /* for each worker: a block's state, then a chunk's records */
    Size scratch_floats;
} ForwardJob;

/* Give a record the input of its position, or the input product if that is looked up. */
INLINE void start_record(const ForwardJob *job, Layout layout, Size position, float *record) {
    LayerShape shape = job->shape;
    const Scan *scan = &job->scan;
    Size gates = shape.cell->gates;
    *note_of(layout, record) = (Note){scan->ids ? scan->ids[position] : 0, scan->resets && scan->resets[position]};
    if (scan->ids) copy_padding(record, scan->inputs + scan->ids[position] * gates * shape.hidden, gates, shape.hidden);
    else copy_padding(record + layout.input_offset, scan->inputs + position * shape.inputs, 1, shape.inputs);
}

static void start_chunk(const ForwardJob *job, Layout layout, Range steps, Range rows, float *records) {
    float *record = records;
    for (Size time = steps.first; time < steps.first + steps.count; time++)
        for (Size row = rows.first; row < rows.first + rows.count; row++, record += layout.stride)
            start_record(job, layout, time * job->scan.rows + row, record);
    if (job->scan.ids) return;
    multiply((Product){.rows = steps.count * rows.count, .out = records, .out_stride = layout.stride,
                       .left = records + layout.input_offset, .left_stride = layout.stride,
                       .right = job->weights.input_weight, .base = job->weights.bias});
}

static void forward_block(const void *argument, Size block, int worker) {
    /* This outlives the call, so that it also alternates when each call is one step. */
    static _Thread_local bool last_column_first;
    const ForwardJob *job = argument;
    const Scan *scan = &job->scan;
    const Cell *cell = job->shape.cell;
    Layout layout = layout_of(job->shape);
    Range rows = share_of(scan->rows, 1, block, job->blocks);
    Size hidden = job->shape.hidden, parts = cell->state_parts;
    float *state = job->scratch + worker * job->scratch_floats;
    Step step = {.rows = rows.count, .layout = layout, .state = state, .hidden_weight = job->weights.hidden_weight,
                 .extra = job->weights.extra};

    copy_padding(state, scan->first_state + rows.first * parts * hidden, rows.count * parts, hidden);
    for (Size time = 0, chunk = chunk_steps(rows.count); time < scan->steps; time++) {
        if (job->tape) {
            step.records = job->tape + (time * scan->rows + rows.first) * layout.stride + layout.state;
            start_chunk(job, layout, (Range){time, 1}, rows, step.records);
        } else if (time % chunk) {
            step.records += rows.count * layout.stride;
        } else {
            step.records = state + rows.count * layout.state + layout.state;
            start_chunk(job, layout, (Range){time, smaller(chunk, scan->steps - time)}, rows, step.records);
        }
        for (Size row = 0; row < rows.count; row++) {
            float *record = step.records + row * layout.stride;
            if (note_of(layout, record)->reset) memset(state + row * layout.state, 0, layout.state * sizeof(float));
            for (Size part = 0; part < parts; part++)
                copy_padding(record + (OLD_H - part) * layout.slot, state + (row * parts + part) * layout.slot, 1,
                             layout.slot);
        }
        step.last_column_first = last_column_first = !last_column_first;
        cell->forward(&step);
        float *outputs = scan->outputs + (time * scan->rows + rows.first) * hidden;
        for (Size row = 0; row < rows.count; row++)
            copy_unpadding(outputs + row * hidden, state + row * layout.state, 1, hidden);
    }
    copy_unpadding(scan->last_state + rows.first * parts * hidden, state, rows.count * parts, hidden);
}

static bool scan_forward(LayerShape shape, const float *packed, Scan scan, Tape *tape, int threads) {
    Layout layout = layout_of(shape);
    threads = threads_worth_using(scan_work(shape, scan.steps, scan.rows), threads);
    Size blocks = block_count(scan.rows, threads);
    Size block_rows = divide_up(scan.rows, larger(1, blocks));
    Size chunk_records = tape ? 0 : smaller(CHUNK_RECORDS, scan.steps * block_rows);
    ForwardJob job = {.shape = shape, .weights = forward_weights(shape, packed), .scan = scan, .blocks = blocks,
                      .scratch_floats = staggered(block_rows * layout.state + chunk_records * layout.stride)};
    if (scan.rows == 1) {
        job.weights.input_weight = with_halves(job.weights.input_weight, job.weights.input_halves);
        job.weights.hidden_weight = with_halves(job.weights.hidden_weight, job.weights.hidden_halves);
    }
    if (tape && !(tape->records = job.tape = acquire(scan.steps * scan.rows * layout.stride))) return false;
    bool rounds = tape && rounds_products(shape, scan.rows);
    Size scratch_floats = smaller(threads, blocks) * job.scratch_floats;
    job.scratch = acquire(scratch_floats + (rounds ? job.weights.bias - packed : 0));
    if (!job.scratch) return false;
    if (rounds) {
        PackedLayer copy = forward_weights(shape, job.scratch + scratch_floats);
        job.weights.input_weight = in_bfloat16(job.weights.input_weight, copy.input_weight.panels);
        job.weights.hidden_weight = in_bfloat16(job.weights.hidden_weight, copy.hidden_weight.panels);
    }
    run_tasks(forward_block, &job, blocks, threads);
    release(job.scratch);
    return true;
}
