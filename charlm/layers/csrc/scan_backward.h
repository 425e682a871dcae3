/* The backward scan of one layer: first back through time by blocks of rows, then the other gradients. */
#pragma once

#include "records.h"

typedef struct {
    const Tape *tape;
    Weights weights;
    Gradients gradients;
    PackedLayer packed;
    Size shares, blocks;
    float *extra_gradients; /* for each row, so that they are summed in a fixed order */
    float *scratch;
    Size extra_floats, scratch_floats;
} BackwardJob;

static void pack_backward_share(const void *argument, Size share, int worker) {
    const BackwardJob *job = argument;
    Size inputs = job->tape->shape.inputs, hidden = job->tape->shape.hidden, slot = padded(hidden);
    Range units = share_of(slot, LANES, share, job->shares);
    Size filled = smaller(units.count, hidden - units.first);
    for (Size gate = 0; units.count && gate < job->tape->shape.cell->gates; gate++) {
        Size depth = gate * slot + units.first, row = gate * hidden + units.first;
        /* Products fill whole slots, but the weights' rows end short of one. */
        Packed hidden_weight = some_columns(some_rows(job->packed.hidden_weight, depth, units.count), 0, hidden);
        Packed input_weight = some_rows(job->packed.input_weight, depth, units.count);
        pack(hidden_weight, job->weights.hidden_weight + row * hidden, hidden, filled);
        if (inputs) pack(input_weight, job->weights.input_weight + row * inputs, inputs, filled);
    }
}

static void backward_block(const void *argument, Size block, int worker) {
    const BackwardJob *job = argument;
    const Tape *tape = job->tape;
    const Cell *cell = tape->shape.cell;
    Layout layout = layout_of(tape->shape);
    Range rows = share_of(tape->rows, 1, block, job->blocks);
    Size hidden = tape->shape.hidden, parts = cell->state_parts;
    float *state = job->scratch + worker * job->scratch_floats;
    Step step = {.rows = rows.count, .layout = layout, .state = state, .hidden_weight = job->packed.hidden_weight,
                 .extra = job->packed.extra, .extra_stride = job->extra_floats,
                 .extra_gradients = job->extra_gradients + rows.first * job->extra_floats};

    memset(step.extra_gradients, 0, rows.count * job->extra_floats * sizeof(float));
    copy_padding(state, job->gradients.last_state + rows.first * parts * hidden, rows.count * parts, hidden);
    for (Size time = tape->steps - 1; time >= 0; time--) {
        Size position = time * tape->rows + rows.first;
        step.records = tape->records + position * layout.stride + layout.state;
        for (Size row = 0; row < rows.count; row++)
            add_padding(state + row * layout.state, job->gradients.outputs + (position + row) * hidden, hidden);
        step.last_column_first = time & 1;
        cell->backward(&step);
        for (Size row = 0; row < rows.count; row++)
            if (note_of(layout, step.records + row * layout.stride)->reset)
                memset(state + row * layout.state, 0, layout.state * sizeof(float));
    }
    copy_unpadding(job->gradients.first_state + rows.first * parts * hidden, state, rows.count * parts, hidden);
}

/* An entry's gradient is the sum of the gates' over the records that looked it up. */
static void add_table_gradients(const BackwardJob *job, Range units, float *records, Size count) {
    Layout layout = layout_of(job->tape->shape);
    Size hidden = job->tape->shape.hidden, gates = job->tape->shape.cell->gates;
    for (float *record = records; record < records + count * layout.stride; record += layout.stride)
        for (Size gate = 0; gate < gates; gate++) {
            float *sums = job->gradients.inputs + (note_of(layout, record)->id * gates + gate) * hidden;
            const float *deltas = record + gate * layout.slot;
            for (Size at = units.first, end = at + units.count; at < end; at += LANES)
                store_up_to(sums + at, end - at, load_up_to(sums + at, end - at, 0) + load(deltas + at));
        }
}

/* The matrix as the job's products take it. */
static Packed as_factor(const BackwardJob *job, Packed matrix) {
    return rounds_products(job->tape->shape, job->tape->rows) ? in_bfloat16(matrix, matrix.panels) : matrix;
}

static void weight_gradients(const BackwardJob *job, Size share, int worker) {
    const Cell *cell = job->tape->shape.cell;
    const Weights *out = &job->gradients.weights;
    Layout layout = layout_of(job->tape->shape);
    Size inputs = job->tape->shape.inputs, hidden = job->tape->shape.hidden, total = job->tape->steps * job->tape->rows;
    Range units = share_of(hidden, LANES, share, job->shares);

    for (Size first = 0; units.count && first < total; first += GRADIENT_DEPTH) {
        Size count = smaller(GRADIENT_DEPTH, total - first);
        float *records = job->tape->records + first * layout.stride + layout.state;
        Packed x = packed_at(job->scratch + worker * job->scratch_floats, count, inputs);
        Packed packed = packed_at(packed_end(x), count, hidden), operand = packed;
        pack(x, records + layout.input_offset, layout.stride, count);
        x = as_factor(job, x);
        for (int gate = 0; gate < cell->gates; gate++) {
            Size row = gate * hidden + units.first;
            if (!gate || cell->operand_slot[gate] != cell->operand_slot[gate - 1]) {
                pack(packed, records + cell->operand_slot[gate] * layout.slot, layout.stride, count);
                operand = as_factor(job, packed);
            }
            const float *deltas = records + cell->delta_slot[gate] * layout.slot + units.first;
            weight_gradient(out->hidden_weight + row * hidden, first, deltas, layout.stride, units.count, operand);
            if (!inputs) continue;
            deltas = records + gate * layout.slot + units.first;
            weight_gradient(out->input_weight + row * inputs, first, deltas, layout.stride, units.count, x);
            bias_gradient(out->bias + row, first, deltas, layout.stride, units.count, count);
        }
        if (!inputs) add_table_gradients(job, units, records, count);
    }
}

static void input_gradients(const BackwardJob *job, Size first) {
    const Tape *tape = job->tape;
    Layout layout = layout_of(tape->shape);
    multiply((Product){.rows = smaller(BLOCK_ROWS, tape->steps * tape->rows - first),
                       .out = job->gradients.inputs + first * tape->shape.inputs, .out_stride = tape->shape.inputs,
                       .left = tape->records + first * layout.stride + layout.state, .left_stride = layout.stride,
                       .right = job->packed.input_weight});
}

/* The long tasks, for the weights, come first, so that the short ones for the inputs even out the threads' loads. */
static void gradients_share(const void *argument, Size share, int worker) {
    const BackwardJob *job = argument;
    if (share < job->shares) weight_gradients(job, share, worker);
    else input_gradients(job, (share - job->shares) * BLOCK_ROWS);
}

/* The tape must hold at least one record. */
static bool scan_backward(const Tape *tape, Weights weights, Gradients gradients, int threads) {
    LayerShape shape = tape->shape;
    Layout layout = layout_of(shape);
    threads = threads_worth_using(scan_work(shape, tape->steps, tape->rows), threads);
    Size block_floats = BLOCK_ROWS * layout.state;
    Size operand_floats = packed_floats(GRADIENT_DEPTH, shape.inputs) + packed_floats(GRADIENT_DEPTH, shape.hidden);
    BackwardJob job = {.tape = tape, .weights = weights, .gradients = gradients, .shares = threads,
                       .blocks = block_count(tape->rows, threads),
                       .extra_floats = staggered(shape.cell->extra_rows * layout.slot),
                       .scratch_floats = staggered(larger(block_floats, operand_floats))};
    float *memory = acquire(packed_floats(layout.gates, shape.inputs) + packed_floats(layout.gates, shape.hidden) +
                            (1 + tape->rows) * job.extra_floats + threads * job.scratch_floats);
    if (!memory) return false;
    job.packed.input_weight = packed_at(memory, layout.gates, shape.inputs);
    job.packed.hidden_weight = packed_at(packed_end(job.packed.input_weight), layout.gates, layout.slot);
    job.packed.extra = packed_end(job.packed.hidden_weight);
    job.extra_gradients = job.packed.extra + job.extra_floats;
    job.scratch = job.extra_gradients + tape->rows * job.extra_floats;

    copy_padding(job.packed.extra, weights.extra, shape.cell->extra_rows, shape.hidden);
    run_tasks(pack_backward_share, &job, job.shares, threads);
    job.packed.input_weight = as_factor(&job, job.packed.input_weight);
    job.packed.hidden_weight = as_factor(&job, job.packed.hidden_weight);
    run_tasks(backward_block, &job, job.blocks, threads);
    Size input_shares = shape.inputs ? divide_up(tape->steps * tape->rows, BLOCK_ROWS) : 0;
    if (!shape.inputs) memset(gradients.inputs, 0, tape->entries * shape.cell->gates * shape.hidden * sizeof(float));
    run_tasks(gradients_share, &job, job.shares + input_shares, threads);
    for (Size row = 0; row < shape.cell->extra_rows; row++)
        bias_gradient(gradients.weights.extra + row * shape.hidden, false, job.extra_gradients + row * layout.slot,
                      job.extra_floats, shape.hidden, tape->rows);
    release(memory);
    return true;
}
