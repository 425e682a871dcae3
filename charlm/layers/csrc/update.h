/* The optimizer's arithmetic. */
#pragma once

#include "packing.h"

enum {
    SQUARES_RUN = 4096, /* floats summed in single precision; the runs' sums are then added in order */
    SQUARE_WORK = 4,    /* a float takes about as long as this many multiply-adds */
    ADAMW_WORK = 24,
};

typedef struct {
    const float *values;
    Size count, shares;
    float *sums;
} SquaresJob;

static void squares_share(const void *argument, Size share, int worker) {
    const SquaresJob *job = argument;
    Range range = share_of(job->count, SQUARES_RUN, share, job->shares);
    for (Size first = range.first; first < range.first + range.count; first += SQUARES_RUN) {
        Size at = first, end = smaller(job->count, first + SQUARES_RUN);
        Vector sums[4] = {0};
        for (; at + 4 * LANES <= end; at += 4 * LANES)
            UNROLLED for (int part = 0; part < 4; part++) {
                Vector x = load(job->values + at + part * LANES);
                sums[part] += x * x;
            }
        for (; at < end; at += LANES) {
            Vector x = load_up_to(job->values + at, end - at, 0);
            sums[0] += x * x;
        }
        job->sums[first / SQUARES_RUN] = sum_lanes(sums[0] + sums[1] + sums[2] + sums[3]);
    }
}

static bool sum_of_squares(const float *values, Size count, double *total, int threads) {
    Size runs = divide_up(count, SQUARES_RUN);
    threads = threads_worth_using((double)count * SQUARE_WORK, threads);
    SquaresJob job = {values, count, threads, acquire(runs)};
    if (!job.sums) return false;
    run_tasks(squares_share, &job, job.shares, threads);
    *total = 0;
    for (Size run = 0; run < runs; run++) *total += job.sums[run];
    release(job.sums);
    return true;
}

typedef struct {
    AdamStep step;
    Size shares;
} AdamJob;

static void adamw_share(const void *argument, Size share, int worker) {
    const AdamJob *job = argument;
    const AdamStep s = job->step;
    Range range = share_of(s.count, LINE_FLOATS, share, job->shares);
    float kept = (float)(1 - s.rate * s.decay), rate = (float)(s.rate / (1 - pow(s.beta1, s.number)));
    float unbias = (float)(1 / sqrt(1 - pow(s.beta2, s.number))), scale = (float)s.scale, epsilon = (float)s.epsilon;
    float mean_gain = (float)(1 - s.beta1), variance_gain = (float)(1 - s.beta2);
    for (Size at = range.first, end = at + range.count; at < end; at += LANES) {
        Size rest = end - at;
        Vector gradient = load_up_to(s.gradient + at, rest, 0) * scale;
        Vector mean = load_up_to(s.mean + at, rest, 0), variance = load_up_to(s.variance + at, rest, 0);
        mean += mean_gain * (gradient - mean);
        variance += variance_gain * (gradient * gradient - variance);
        Vector change = rate * mean / (vector_sqrt(variance) * unbias + epsilon);
        store_up_to(s.weight + at, rest, load_up_to(s.weight + at, rest, 0) * kept - change);
        store_up_to(s.mean + at, rest, mean);
        store_up_to(s.variance + at, rest, variance);
    }
}

static void adamw(AdamStep step, int threads) {
    threads = threads_worth_using((double)step.count * ADAMW_WORK, threads);
    run_tasks(adamw_share, &(AdamJob){step, threads}, threads, threads);
}
