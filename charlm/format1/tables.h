/* The lookups of tables.py, for the WebAssembly core. A context is token ids, the latest first. */
#pragma once

#include "layers/csrc/bags.h"
#include "layers/csrc/counts.h"

enum { GRADES = 32, HITS = 1 << 25, KEYS_PER_TAG = 4, HASH_MULTIPLIER = 5184449, HASH_BITS = 40 };

typedef struct {
    Size width, ngram_count, recall_count, slots, entry_count;
    const int32_t *ngram_orders, *recall_orders, *row_at;
    const int64_t *ngram_keys, *entries;
    const float *ngram_vectors, *recall_vectors, *recall_bias;
} Tables;

/* EOS, which is zero, fills the places before an EOS. */
static int64_t ngram_key(const int32_t context[MATCH_LIMIT], Size order) {
    uint64_t key = 0;
    for (Size back = 0, is_open = true; back < order; back++) {
        is_open = is_open && context[back];
        key = (key + (is_open ? context[back] : 0) + 1) * HASH_MULTIPLIER % (1ull << HASH_BITS);
    }
    return key;
}

/* A token times GRADES plus its grade, or zero for a miss. */
static Size recall_hit(const Tables *tables, const int32_t context[MATCH_LIMIT], Size order) {
    int64_t tag = ngram_key(context, order) / KEYS_PER_TAG * HITS;
    Size low = 0;
    for (Size high = tables->entry_count - 1; low < high;) {
        Size middle = low + (high - low) / 2;
        if (tables->entries[middle] < tag) low = middle + 1;
        else high = middle;
    }
    return tables->entries[low] - tag < HITS - 1 ? tables->entries[low] - tag : 0;
}

/* Add the tables' vectors. Gives the token that the recall table expects, and adds to `boost` what its logit gains. */
static Size add_table_vectors(const Tables *tables, const int32_t context[MATCH_LIMIT], float *vector, float *boost) {
    Size width = tables->width, orders = tables->recall_count, hits[MATCH_LIMIT], guess = 0;
    for (Size at = 0; at < tables->ngram_count; at++) {
        int64_t key = ngram_key(context, tables->ngram_orders[at]);
        Size row = tables->row_at[key % tables->slots];
        add_scaled(vector, tables->ngram_vectors + (tables->ngram_keys[row] == key) * row * width, 1, width);
    }
    for (Size at = 0; at < orders; at++) {
        hits[at] = recall_hit(tables, context, tables->recall_orders[at]);
        if (!at || hits[at] % GRADES) guess = hits[at] / GRADES;
    }
    for (Size at = 0; at < orders; at++) {
        Size clue = (2 * at + (hits[at] / GRADES == guess)) * GRADES + hits[at] % GRADES;
        add_scaled(vector, tables->recall_vectors + clue * width, 1, width);
        *boost += tables->recall_bias[clue];
    }
    if (orders) add_scaled(vector, tables->recall_vectors + (2 * GRADES * orders + guess) * width, 1, width);
    return guess;
}

/* The longest order whose context the recall table has, up to the last EOS. */
static Size recalled_length(const Tables *tables, const int32_t context[MATCH_LIMIT]) {
    Size open = 0, longest = 0;
    while (open < MATCH_LIMIT && context[open]) open++;
    for (Size at = 0; at < tables->recall_count; at++)
        if (recall_hit(tables, context, tables->recall_orders[at])) longest = tables->recall_orders[at];
    return smaller(open, longest);
}
