/* The n-gram index and the cache, as counts_reference.py defines them. Texts are little-endian ids of `width` bytes. */
#pragma once

#include <string.h>

#include "kernels.h"

enum {
    MATCH_LIMIT = 32, /* tokens */
    MOST_NEIGHBOURS = 256,
    MOST_RECENT = 448,         /* matches in the text just read */
    FARTHEST_RECENT = 1 << 14, /* tokens back in it */
    MOST_FOLLOWERS = MOST_NEIGHBOURS + MOST_RECENT,
    BUCKETS = 1 << 16,
    TALLIES = 5,
    INDEX_TALLIES = 3, /* the first ones. The rest come from the cache */
    FEATURES = 2 * TALLIES,
    MIXTURES = 3,
    LENGTH_CLASSES = 14,
    SUMMARY = 3 * LENGTH_CLASSES + 7,
};

typedef struct {
    const uint8_t *text; /* MATCH_LIMIT + places tokens */
    int32_t *order;
    Size places;
    int width;
} Index;

struct Lookup {
    Index index;
    Size neighbours, recent, recent_least;
    double sharpness;
    int kneser_ney;
    const float *embedding;
    Size vocabulary, embedding_width, mixed_width;
    const uint8_t *text;
    const int64_t *ends, *reach, *hidden; /* for each query; `hidden` is pairs, or NULL */
    Size queries, capacity;
    int64_t *spans;
    int32_t *tokens;
    float *features, *mixed;
};

/* The eight bytes that end `word` words before `place`. The latest token is the most significant. */
static inline uint64_t word_before(const uint8_t *text, int width, Size place, Size word) {
    uint64_t bytes;
    memcpy(&bytes, text + place * width - 8 * (word + 1), 8);
    return bytes;
}

/* Put each place in the bucket of its context's first bits. Bucket b is order[edges[b]] up to order[edges[b + 1]]. */
void deal_places(Index index, int64_t edges[BUCKETS + 1]);
bool sort_buckets(Index index, const int64_t *edges, Size buckets, int threads); /* false when out of memory */

typedef struct {
    Size rows, columns, entries, vocabulary;
    const int64_t *spans, *column_of;
    const int32_t *tokens;
    const float *features;
    float *logits, *gains;
    int backward;
} Boost;

enum { BOOST_ROWS = 64 };

/* Task 0 has the first rows. */
static inline void boost_rows(const void *argument, Size task, int worker) {
    const Boost *job = argument;
    for (Size row = task * BOOST_ROWS; row < smaller(job->rows, (task + 1) * BOOST_ROWS); row++) {
        float gains[FEATURES] = {0}, *logits = job->logits + row * job->columns;
        if (!job->backward) memcpy(gains, job->gains + row * FEATURES, sizeof gains);
        for (Size at = larger(0, job->spans[2 * row]); at < smaller(job->entries, job->spans[2 * row + 1]); at++) {
            Size column = job->tokens[at];
            if (job->column_of) column = 0 <= column && column < job->vocabulary ? job->column_of[column] : -1;
            if (column < 0 || column >= job->columns) continue;
            const float *features = job->features + at * FEATURES;
            float sum = 0;
            if (job->backward) for (int kind = 0; kind < FEATURES; kind++) gains[kind] += logits[column] * features[kind];
            else for (int kind = 0; kind < FEATURES; kind++) sum += gains[kind] * features[kind];
            if (!job->backward) logits[column] += sum;
        }
        if (job->backward) memcpy(job->gains + row * FEATURES, gains, sizeof gains);
    }
}
