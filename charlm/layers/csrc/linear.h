/* The affine layer, forward and backward. */
#pragma once

#include "matmul.h"
#include "norm.h"

typedef struct {
    LinearShape shape;
    Packed packed;
    const float *weight, *inputs, *d_outputs;
    float *outputs, *d_inputs, *d_weight, *d_bias;
    bool normalize;
    Size row_shares, column_shares;
    float *scratch;
    Size scratch_floats;
} LinearJob;

INLINE double linear_work(LinearShape shape, Size rows) { return (double)rows * shape.inputs * shape.outputs; }

static void pack_linear_share(const void *argument, Size share, int worker) {
    const LinearJob *job = argument;
    Range units = share_of(job->shape.outputs, LANES, share, job->column_shares);
    pack_transposed(some_columns(job->packed, units.first, units.count), job->weight + units.first * job->shape.inputs);
}

/* The weight's panels, then the bias, then the panels' halves. */
INLINE float *linear_halves(LinearShape shape, Packed weight) { return packed_end(weight) + staggered(shape.outputs); }

static float *pack_linear(LinearShape shape, const float *weight, const float *bias, int threads) {
    Size floats = packed_floats(shape.inputs, shape.outputs);
    float *memory = acquire(floats + staggered(shape.outputs) + halves_floats(floats));
    if (!memory) return NULL;
    threads = threads_worth_using(linear_work(shape, PACKING_WORK), threads);
    LinearJob job = {.shape = shape, .packed = packed_at(memory, shape.inputs, shape.outputs), .weight = weight,
                     .column_shares = threads};
    run_tasks(pack_linear_share, &job, job.column_shares, threads);
    if (bias) memcpy(packed_end(job.packed), bias, shape.outputs * sizeof(float));
    else memset(packed_end(job.packed), 0, shape.outputs * sizeof(float));
    store_halves(job.packed, linear_halves(shape, job.packed));
    return memory;
}

static void linear_forward_share(const void *argument, Size share, int worker) {
    const LinearJob *job = argument;
    LinearShape shape = job->shape;
    Range rows = share_of(shape.rows, TILE_ROWS, share / job->column_shares, job->row_shares);
    Range units = share_of(shape.outputs, LANES, share % job->column_shares, job->column_shares);
    Product product = {.rows = rows.count, .out = job->outputs + rows.first * shape.outputs + units.first,
                       .out_stride = shape.outputs, .left = job->inputs + rows.first * shape.inputs,
                       .left_stride = shape.inputs, .right = some_columns(job->packed, units.first, units.count),
                       .base = packed_end(job->packed) + units.first};
    if (job->normalize) {
        float *normalized = job->scratch + worker * job->scratch_floats;
        product.left_stride = staggered(shape.inputs);
        for (Size row = 0; row < rows.count; row++)
            normalize_row(normalized + row * product.left_stride, product.left + row * shape.inputs, shape.inputs);
        product.left = normalized;
    }
    multiply(product);
}

static bool linear_forward(LinearShape shape, const float *packed, bool normalize, const float *inputs, float *outputs,
                           int threads) {
    if (!shape.rows) return true;
    /* With few rows the time goes into reading the weights. */
    threads = threads_worth_using(linear_work(shape, larger(4, shape.rows)), threads);
    LinearJob job = {.shape = shape, .packed = packed_at(packed, shape.inputs, shape.outputs), .inputs = inputs,
                     .outputs = outputs, .normalize = normalize, .row_shares = divide_up(shape.rows, BLOCK_ROWS),
                     .column_shares = 1, .scratch_floats = smaller(BLOCK_ROWS, shape.rows) * staggered(shape.inputs)};
    if (shape.rows == 1) job.packed = with_halves(job.packed, linear_halves(shape, job.packed));
    if (shape.outputs > shape.rows) job.column_shares = threads;
    else job.row_shares = round_up(job.row_shares, threads);
    if (normalize && !(job.scratch = acquire(threads * job.scratch_floats))) return false;
    run_tasks(linear_forward_share, &job, job.row_shares * job.column_shares, threads);
    release(job.scratch);
    return true;
}

static void pack_linear_backward_share(const void *argument, Size share, int worker) {
    const LinearJob *job = argument;
    Range units = share_of(job->shape.outputs, 1, share, job->column_shares);
    pack(some_rows(job->packed, units.first, units.count), job->weight + units.first * job->shape.inputs,
         job->shape.inputs, units.count);
}

static void linear_weight_gradients(const LinearJob *job, Range units, float *scratch) {
    LinearShape shape = job->shape;
    for (Size first = 0; units.count && first < shape.rows; first += GRADIENT_DEPTH) {
        Size count = smaller(GRADIENT_DEPTH, shape.rows - first);
        const float *deltas = job->d_outputs + first * shape.outputs + units.first;
        Packed x = packed_at(scratch, count, shape.inputs);
        pack(x, job->inputs + first * shape.inputs, shape.inputs, count);
        weight_gradient(job->d_weight + units.first * shape.inputs, first, deltas, shape.outputs, units.count, x);
        bias_gradient(job->d_bias + units.first, first, deltas, shape.outputs, units.count, count);
    }
}

/* The long tasks, for the weights, come first, so that the short ones for the inputs even out the threads' loads. */
static void linear_backward_share(const void *argument, Size share, int worker) {
    const LinearJob *job = argument;
    LinearShape shape = job->shape;
    if (share < job->column_shares) {
        Range units = share_of(shape.outputs, TILE_ROWS, share, job->column_shares);
        linear_weight_gradients(job, units, job->scratch + worker * job->scratch_floats);
        return;
    }
    Range rows = share_of(shape.rows, TILE_ROWS, share - job->column_shares, job->row_shares);
    multiply((Product){.rows = rows.count, .out = job->d_inputs + rows.first * shape.inputs, .out_stride = shape.inputs,
                       .left = job->d_outputs + rows.first * shape.outputs, .left_stride = shape.outputs,
                       .right = job->packed});
}

/* There must be at least one row. `d_inputs` may be NULL. */
static bool linear_backward(LinearShape shape, const float *weight, const float *inputs, const float *d_outputs,
                            float *d_inputs, float *d_weight, float *d_bias, int threads) {
    threads = threads_worth_using(linear_work(shape, shape.rows), threads);
    Size scratch_floats = packed_floats(GRADIENT_DEPTH, shape.inputs);
    float *memory = acquire(packed_floats(shape.outputs, shape.inputs) + threads * scratch_floats);
    if (!memory) return false;
    Packed packed = packed_at(memory, shape.outputs, shape.inputs);
    LinearJob job = {.shape = shape, .packed = packed, .weight = weight, .inputs = inputs, .d_outputs = d_outputs,
                     .d_inputs = d_inputs, .d_weight = d_weight, .d_bias = d_bias,
                     .row_shares = d_inputs ? divide_up(shape.rows, BLOCK_ROWS) : 0, .column_shares = threads,
                     .scratch = packed_end(packed), .scratch_floats = scratch_floats};
    if (d_inputs) run_tasks(pack_linear_backward_share, &job, job.column_shares, threads);
    run_tasks(linear_backward_share, &job, job.column_shares + job.row_shares, threads);
    release(memory);
    return true;
}
