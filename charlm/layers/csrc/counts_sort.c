/* Sorting the places of a text by the tokens before them, and then by place. */
#include <stdatomic.h>
#include <stdlib.h>

#include "counts.h"
#include "threads.h"

enum { MOST_KEYED = 1 << 20, FEWEST_PARTITIONED = 12, PREFETCH_AHEAD = 16 };

typedef struct {
    uint64_t key;
    int32_t place;
} Keyed;

typedef struct {
    Index index;
    const int64_t *edges;
    atomic_bool *failed;
} SortJob;

static inline Size last_depth(const Index *index) { return MATCH_LIMIT * index->width / 8; }

static inline uint64_t key_of(const Index *index, int32_t place, Size depth) {
    return depth < last_depth(index) ? word_before(index->text, index->width, place, depth) : (uint64_t)place;
}

static inline Size bucket_of(const Index *index, Size place) {
    /* An id has at most 20 bits, so the top of a four-byte one is empty. */
    return word_before(index->text, index->width, place, 0) >> (index->width == 4 ? 36 : 48) & (BUCKETS - 1);
}

void deal_places(Index index, int64_t edges[BUCKETS + 1]) {
    Size end = MATCH_LIMIT + index.places;
    memset(edges, 0, (BUCKETS + 1) * sizeof *edges);
    for (Size place = MATCH_LIMIT; place < end; place++) edges[bucket_of(&index, place)]++;
    for (Size bucket = 1; bucket <= BUCKETS; bucket++) edges[bucket] += edges[bucket - 1];
    for (Size place = end - 1; place >= MATCH_LIMIT; place--) index.order[--edges[bucket_of(&index, place)]] = place;
}

/* Pivots come from scattered places, for a text's order is anything but random. */
static inline Size scattered(Size count, int draw) {
    return ((uint64_t)(count + draw) * 0x9E3779B97F4A7C15u >> 32) * (uint64_t)count >> 32;
}

static inline uint64_t median(uint64_t a, uint64_t b, uint64_t c) {
    uint64_t low = a < b ? a : b, high = a < b ? b : a;
    return c < low ? low : c > high ? high : c;
}

/* Move the keys below `limit`, or up to it, to the front. No branch depends on a key, for half would be mispredicted. */
static inline Size partition(Keyed *items, Size count, uint64_t limit, bool inclusive) {
    Size front = 0;
    for (Size at = 0; at < count; at++) {
        Keyed item = items[at];
        items[at] = items[front];
        items[front] = item;
        front += inclusive ? item.key <= limit : item.key < limit;
    }
    return front;
}

static void sort_deeper(const Index *index, Keyed *items, Size count, Size depth);

static void sort_keyed(const Index *index, Keyed *items, Size count, Size depth) {
    while (count >= FEWEST_PARTITIONED) {
        uint64_t pivot = median(items[scattered(count, 0)].key, items[scattered(count, 1)].key,
                                items[scattered(count, 2)].key);
        Size below = partition(items, count, pivot, false);
        Size equal = partition(items + below, count - below, pivot, true), above = count - below - equal;
        sort_deeper(index, items + below, equal, depth + 1);
        /* Recurring only on the smaller side bounds the stack. */
        sort_keyed(index, below < above ? items : items + below + equal, smaller(below, above), depth);
        if (below < above) items += below + equal;
        count = larger(below, above);
    }
    for (Size at = 1; at < count; at++) {
        Keyed item = items[at];
        Size to = at;
        for (; to && items[to - 1].key > item.key; to--) items[to] = items[to - 1];
        items[to] = item;
    }
    for (Size first = 0, last; first < count; first = last) {
        for (last = first + 1; last < count && items[last].key == items[first].key;) last++;
        sort_deeper(index, items + first, last - first, depth + 1);
    }
}

/* Sort items that agree in their first `depth` words. */
static void sort_deeper(const Index *index, Keyed *items, Size count, Size depth) {
    if (count < 2 || depth > last_depth(index)) return;
    for (Size at = 0; at < count; at++) {
        if (at + PREFETCH_AHEAD < count)
            __builtin_prefetch(index->text + (Size)items[at + PREFETCH_AHEAD].place * index->width - 8);
        items[at].key = key_of(index, items[at].place, depth);
    }
    sort_keyed(index, items, count, depth);
}

/* A range that is too large for `items` is first split where it lies, so that a text of few tokens takes no more. */
static void sort_places(const Index *index, int32_t *places, Size count, Size depth, Keyed *items) {
    while (count > MOST_KEYED && depth <= last_depth(index)) {
        uint64_t pivot = median(key_of(index, places[scattered(count, 0)], depth),
                                key_of(index, places[scattered(count, 1)], depth),
                                key_of(index, places[scattered(count, 2)], depth));
        Size below = 0, end = count;
        for (Size at = 0; at < end;) {
            int32_t place = places[at];
            uint64_t key = key_of(index, place, depth);
            Size to = key < pivot ? below++ : key > pivot ? --end : at;
            places[at] = places[to];
            places[to] = place;
            at += key <= pivot;
        }
        Size above = count - end;
        sort_places(index, places + below, end - below, depth + 1, items);
        sort_places(index, below < above ? places : places + end, smaller(below, above), depth, items);
        if (below < above) places += end;
        count = larger(below, above);
    }
    if (count > MOST_KEYED) return;
    for (Size at = 0; at < count; at++) items[at].place = places[at];
    sort_deeper(index, items, count, depth);
    for (Size at = 0; at < count; at++) places[at] = items[at].place;
}

static void sort_bucket(const void *argument, Size bucket, int worker) {
    const SortJob *job = argument;
    Size first = job->edges[bucket], count = job->edges[bucket + 1] - first;
    if (count < 2) return;
    Keyed *items = malloc(smaller(count, MOST_KEYED) * sizeof *items);
    if (items) sort_places(&job->index, job->index.order + first, count, 0, items);
    else *job->failed = true;
    free(items);
}

bool sort_buckets(Index index, const int64_t *edges, Size buckets, int threads) {
    atomic_bool failed = false;
    threads = threads_worth_using(1000.0 * (edges[buckets] - edges[0]), threads);
    run_tasks(sort_bucket, &(SortJob){index, edges, &failed}, buckets, threads);
    return !failed;
}
