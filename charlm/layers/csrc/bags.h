/* Sums of a few rows of a large table, and row-wise Adagrad on those rows. Both wait mostly for memory. */
#pragma once

#include "packing.h"

enum {
    ROWS_AHEAD = 8,   /* fetched while an earlier one is used */
    ENTRY_WORK = 200, /* finding a row takes about as long as this many multiply-adds */
    FLOAT_WORK = 4,
};

typedef struct {
    Bags bags;
    Size shares;
    float *sums;
    const float *gradients;
    float *squares, *mean_squares; /* for each row of the table, and for each bag */
    float rate, epsilon;
    int64_t *own_entries; /* for each worker: pairs of an entry and its bag */
} BagsJob;

INLINE int bags_threads(Bags bags, int threads) {
    return threads_worth_using((double)bags.entries * (ENTRY_WORK + FLOAT_WORK * bags.width), threads);
}

INLINE float weight_of(Bags bags, Size entry) { return bags.weights ? bags.weights[entry] : 1; }
INLINE float *row_of(Bags bags, Size entry) { return bags.table + bags.rows[entry] * bags.width; }

INLINE void fetch_row(Bags bags, Size entry) {
    const float *row = row_of(bags, entry);
    for (Size at = 0; at < bags.width; at += LINE_FLOATS) __builtin_prefetch(row + at);
    __builtin_prefetch(row + bags.width - 1);
}

INLINE void add_scaled(float *to, const float *from, float factor, Size count) {
    Size at = 0;
    for (; at + LANES <= count; at += LANES) store(to + at, load(to + at) + factor * load(from + at));
    for (; at < count; at++) to[at] += factor * from[at];
}

static void sum_bags_share(const void *argument, Size share, int worker) {
    const BagsJob *job = argument;
    Bags bags = job->bags;
    Range own = share_of(bags.count, 1, share, job->shares);
    Size entry = 0;
    for (Size bag = 0; bag < own.first; bag++) entry += bags.sizes[bag];
    memset(job->sums + own.first * bags.width, 0, own.count * bags.width * sizeof(float));
    for (Size bag = own.first; bag < own.first + own.count; bag++)
        for (Size end = entry + bags.sizes[bag]; entry < end; entry++) {
            if (entry + ROWS_AHEAD < bags.entries) fetch_row(bags, entry + ROWS_AHEAD);
            add_scaled(job->sums + bag * bags.width, row_of(bags, entry), weight_of(bags, entry), bags.width);
        }
}

static void sum_bags(Bags bags, float *sums, int threads) {
    threads = bags_threads(bags, threads);
    run_tasks(sum_bags_share, &(BagsJob){.bags = bags, .shares = threads, .sums = sums}, threads, threads);
}

static void mean_squares_share(const void *argument, Size share, int worker) {
    const BagsJob *job = argument;
    Range own = share_of(job->bags.count, LINE_FLOATS, share, job->shares);
    for (Size bag = own.first, width = job->bags.width; bag < own.first + own.count; bag++) {
        Vector sum = splat(0);
        for (Size at = 0; at < width; at += LANES) {
            Vector gradient = load_up_to(job->gradients + bag * width + at, width - at, 0);
            sum += gradient * gradient;
        }
        job->mean_squares[bag] = sum_lanes(sum) / width;
    }
}

/* Each row belongs to one share, which takes that row's entries in order. Rows go in runs, to share no cache line. */
static void adagrad_share(const void *argument, Size share, int worker) {
    const BagsJob *job = argument;
    Bags bags = job->bags;
    int64_t *own = job->own_entries + worker * 2 * (bags.entries + 1);
    Size count = 0;
    for (Size bag = 0, entry = 0; bag < bags.count; bag++)
        for (Size end = entry + bags.sizes[bag]; entry < end; entry++) {
            uint32_t scattered = (uint32_t)(bags.rows[entry] / LINE_FLOATS) * 2654435761u;
            own[2 * count] = entry;
            own[2 * count + 1] = bag;
            Size owner = (uint64_t)scattered * job->shares >> 32;
            count += (owner == share) & (bags.rows[entry] >= bags.first_learnt);
        }
    for (Size at = 0; at < count; at++) {
        float weight = weight_of(bags, own[2 * at]);
        job->squares[bags.rows[own[2 * at]]] += weight * weight * job->mean_squares[own[2 * at + 1]];
    }
    for (Size at = 0; at < count; at++) {
        if (at + ROWS_AHEAD < count) fetch_row(bags, own[2 * (at + ROWS_AHEAD)]);
        Size entry = own[2 * at], bag = own[2 * at + 1];
        float step = -job->rate * weight_of(bags, entry) / sqrtf(job->squares[bags.rows[entry]] + job->epsilon);
        add_scaled(row_of(bags, entry), job->gradients + bag * bags.width, step, bags.width);
    }
}

static bool adagrad(Bags bags, const float *gradients, float *squares, float rate, float epsilon, int threads) {
    threads = bags_threads(bags, threads);
    Size list_floats = threads * 2 * (bags.entries + 1) * (Size)(sizeof(int64_t) / sizeof(float));
    float *memory = acquire(list_floats + bags.count);
    if (!memory) return false;
    BagsJob job = {.bags = bags, .shares = threads, .gradients = gradients, .squares = squares, .rate = rate,
                   .epsilon = epsilon, .own_entries = (int64_t *)memory, .mean_squares = memory + list_floats};
    run_tasks(mean_squares_share, &job, job.shares, threads);
    run_tasks(adagrad_share, &job, job.shares, threads);
    release(memory);
    return true;
}
