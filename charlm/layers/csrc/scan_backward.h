/* The backward scan of one layer: first back through time by blocks of rows, then the weights' gradients by units. */
#pragma once

#include "records.h"

typedef struct {
    const Tape *tape;
    Weights weights;
    Gradients gradients;
    PackedLayer packed;
    Size shares;
    float *extra_gradients; /* for each block, so that they are summed in a fixed order */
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

/* Take the gates' gradients in the records of some steps back to the inputs. */
static void input_gradients(const BackwardJob *job, Range steps, Range rows, const float *records, float *scratch) {
    Size inputs = job->tape->shape.inputs;
    multiply((Product){.rows = steps.count * rows.count, .out = scratch, .out_stride = inputs, .left = records,
                       .left_stride = layout_of(job->tape->shape).stride, .right = job->packed.input_weight});
    for (Size step = 0; step < steps.count; step++)
        memcpy(job->gradients.inputs + ((steps.first + step) * job->tape->rows + rows.first) * inputs,
               scratch + step * rows.count * inputs, rows.count * inputs * sizeof(float));
}

static void backward_block(const void *argument, Size block, int worker) {
    const BackwardJob *job = argument;
    const Tape *tape = job->tape;
    const Cell *cell = tape->shape.cell;
    Layout layout = layout_of(tape->shape);
    Range rows = share_of(tape->rows, 1, block, tape->blocks);
    Size hidden = tape->shape.hidden, parts = cell->state_parts;
    float *state = job->scratch + worker * job->scratch_floats;
    Step step = {.rows = rows.count, .layout = layout, .state = state, .hidden_weight = job->packed.hidden_weight,
                 .extra = job->packed.extra, .extra_gradient = job->extra_gradients + block * job->extra_floats};

    memset(step.extra_gradient, 0, job->extra_floats * sizeof(float));
    copy_padding(state, job->gradients.last_state + rows.first * parts * hidden, rows.count * parts, hidden);
    for (Size end = tape->steps, count; end; end -= count) {
        count = smaller(chunk_steps(rows.count), end);
        for (Size time = end - 1; time >= end - count; time--) {
            Size first_record = rows.first * tape->steps + time * rows.count;
            step.records = tape->records + first_record * layout.stride + layout.state;
            const float *d_outputs = job->gradients.outputs + (time * tape->rows + rows.first) * hidden;
            for (Size row = 0; row < rows.count; row++)
                add_padding(state + row * layout.state, d_outputs + row * hidden, hidden);
            step.last_column_first = time & 1;
            cell->backward(&step);
            for (Size row = 0; row < rows.count; row++)
                if (note_of(layout, step.records + row * layout.stride)->reset)
                    memset(state + row * layout.state, 0, layout.state * sizeof(float));
        }
        if (tape->shape.inputs)
            input_gradients(job, (Range){end - count, count}, rows, step.records, state + rows.count * layout.state);
    }
    copy_unpadding(job->gradients.first_state + rows.first * parts * hidden, state, rows.count * parts, hidden);
}

/* Add some units' gradients in some records to the table entries that they were looked up from. */
static void table_gradient(const BackwardJob *job, Range units, float *records, Size count) {
    LayerShape shape = job->tape->shape;
    Layout layout = layout_of(shape);
    for (float *record = records; count--; record += layout.stride)
        for (Size gate = 0; gate < shape.cell->gates; gate++) {
            Size row = note_of(layout, record)->id * shape.cell->gates + gate;
            float *sums = job->gradients.inputs + row * shape.hidden + units.first;
            const float *deltas = record + gate * layout.slot + units.first;
            for (Size at = 0; at < units.count; at += LANES) {
                Size rest = units.count - at;
                store_up_to(sums + at, rest, load_up_to(sums + at, rest, 0) + load(deltas + at));
            }
        }
}

static void weight_gradients_share(const void *argument, Size share, int worker) {
    const BackwardJob *job = argument;
    const Cell *cell = job->tape->shape.cell;
    const Weights *out = &job->gradients.weights;
    Layout layout = layout_of(job->tape->shape);
    Size inputs = job->tape->shape.inputs, hidden = job->tape->shape.hidden, total = job->tape->steps * job->tape->rows;
    Range units = share_of(hidden, LANES, share, job->shares);

    for (Size first = 0; units.count && first < total; first += GRADIENT_DEPTH) {
        Size count = smaller(GRADIENT_DEPTH, total - first);
        float *records = job->tape->records + first * layout.stride + layout.state;
        Packed x = packed_at(job->scratch + worker * job->scratch_floats, count, inputs);
        Packed operand = packed_at(packed_end(x), count, hidden);
        if (inputs) pack(x, records + layout.input_offset, layout.stride, count);
        else table_gradient(job, units, records, count);
        for (int gate = 0; gate < cell->gates; gate++) {
            Size row = gate * hidden + units.first;
            if (!gate || cell->operand_slot[gate] != cell->operand_slot[gate - 1])
                pack(operand, records + cell->operand_slot[gate] * layout.slot, layout.stride, count);
            const float *deltas = records + cell->delta_slot[gate] * layout.slot + units.first;
            weight_gradient(out->hidden_weight + row * hidden, first, deltas, layout.stride, units.count, operand);
            if (!inputs) continue;
            deltas = records + gate * layout.slot + units.first;
            weight_gradient(out->input_weight + row * inputs, first, deltas, layout.stride, units.count, x);
            bias_gradient(out->bias + row, first, deltas, layout.stride, units.count, count);
        }
    }
}

/* The tape must hold at least one record. */
static bool scan_backward(const Tape *tape, Weights weights, Gradients gradients, int threads) {
    LayerShape shape = tape->shape;
    Layout layout = layout_of(shape);
    threads = threads_worth_using(scan_work(shape, tape->steps, tape->rows), threads);
    Size block_floats = BLOCK_ROWS * layout.state + CHUNK_RECORDS * shape.inputs;
    Size operand_floats = packed_floats(GRADIENT_DEPTH, shape.inputs) + packed_floats(GRADIENT_DEPTH, shape.hidden);
    BackwardJob job = {.tape = tape, .weights = weights, .gradients = gradients, .shares = threads,
                       .extra_floats = staggered(shape.cell->extra_rows * layout.slot),
                       .scratch_floats = staggered(larger(block_floats, operand_floats))};
    float *memory = acquire(packed_floats(layout.gates, shape.inputs) + packed_floats(layout.gates, shape.hidden) +
                            (1 + tape->blocks) * job.extra_floats + threads * job.scratch_floats);
    if (!memory) return false;
    job.packed.input_weight = packed_at(memory, layout.gates, shape.inputs);
    job.packed.hidden_weight = packed_at(packed_end(job.packed.input_weight), layout.gates, layout.slot);
    job.packed.extra = packed_end(job.packed.hidden_weight);
    job.extra_gradients = job.packed.extra + job.extra_floats;
    job.scratch = job.extra_gradients + tape->blocks * job.extra_floats;

    copy_padding(job.packed.extra, weights.extra, shape.cell->extra_rows, shape.hidden);
    if (!shape.inputs)
        memset(gradients.inputs, 0, tape->table_entries * shape.cell->gates * shape.hidden * sizeof(float));
    run_tasks(pack_backward_share, &job, job.shares, threads);
    run_tasks(backward_block, &job, tape->blocks, threads);
    run_tasks(weight_gradients_share, &job, job.shares, threads);
    for (Size row = 0; row < shape.cell->extra_rows; row++)
        bias_gradient(gradients.weights.extra + row * shape.hidden, false, job.extra_gradients + row * layout.slot,
                      job.extra_floats, shape.hidden, tape->blocks);
    release(memory);
    return true;
}
