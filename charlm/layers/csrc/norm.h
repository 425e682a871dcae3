/* Layer normalisation, with no weights of its own. */
#pragma once

#include "packing.h"

static const float LAYER_NORM_EPSILON = 1e-5f;

enum { NORM_WORK = 16 }; /* a float takes about as long as this many multiply-adds */

/* Write a padded row with zero mean and unit variance, and give the factor that did it. */
static float normalize_row(float *to, const float *from, Size count) {
    /* Measuring from the first value keeps the precision when all of them share a large offset. */
    Vector sum = splat(0), squares = splat(0);
    for (Size at = 0; at < count; at += LANES) sum += load_up_to(from + at, count - at, from[0]) - from[0];
    float offset = sum_lanes(sum) / count;
    for (Size at = 0; at < count; at += LANES) store(to + at, load_up_to(from + at, count - at, 0) - from[0] - offset);
    for (Size at = 0; at < count; at += LANES) {
        Vector centred = load_up_to(to + at, count - at, 0);
        squares += centred * centred;
    }
    double total = sum_lanes(squares);
    if (isinf(total)) {
        total = 0;
        for (Size at = 0; at < count; at++) total += (double)to[at] * to[at];
    }
    float scale = (float)(1 / sqrt(total / count + LAYER_NORM_EPSILON));
    for (Size at = 0; at < count; at += LANES) store(to + at, load(to + at) * scale);
    return scale;
}

typedef struct {
    Norm norm;
    Size shares;
    float *scratch; /* a row for each worker */
} NormJob;

INLINE Vector masked(const float *values, const float *mask, Size at, Size count) {
    Vector x = load_up_to(values + at, count - at, 0);
    if (mask) x *= load_up_to(mask + at, count - at, 0);
    return x;
}

static void norm_row_gradient(float *to, const float *d_outputs, const float *mask, const float *normal, float scale,
                              Size count) {
    Vector sum = splat(0), products = splat(0);
    for (Size at = 0; at < count; at += LANES) {
        Vector slope = masked(d_outputs, mask, at, count);
        sum += slope;
        products += slope * load(normal + at);
    }
    float mean = sum_lanes(sum) / count, along = sum_lanes(products) / count;
    for (Size at = 0; at < count; at += LANES) {
        Vector slope = masked(d_outputs, mask, at, count);
        store_up_to(to + at, count - at, (slope - mean - along * load(normal + at)) * scale);
    }
}

static void layer_norm_share(const void *argument, Size share, int worker) {
    const NormJob *job = argument;
    Norm norm = job->norm;
    Range rows = share_of(norm.rows, 1, share, job->shares);
    Size count = norm.columns;
    float *normal = job->scratch + worker * staggered(count);
    for (Size first = rows.first * count; first < (rows.first + rows.count) * count; first += count) {
        const float *mask = norm.mask ? norm.mask + first : NULL;
        float *out = norm.out + first, scale = normalize_row(normal, norm.inputs + first, count);
        if (norm.d_outputs) {
            norm_row_gradient(out, norm.d_outputs + first, mask, normal, scale, count);
            continue;
        }
        for (Size at = 0; at < count; at += LANES) store_up_to(out + at, count - at, masked(normal, mask, at, count));
    }
}

static bool layer_norm(Norm norm, int threads) {
    threads = threads_worth_using((double)norm.rows * norm.columns * NORM_WORK, threads);
    NormJob job = {norm, threads, acquire(threads * staggered(norm.columns))};
    if (!job.scratch) return false;
    run_tasks(layer_norm_share, &job, job.shares, threads);
    release(job.scratch);
    return true;
}
