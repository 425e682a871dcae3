/* What followed a context, in the corpus and in the text just read. A file's places and ids are never trusted. */
#pragma once

#include "vector.h"

enum {
    GROUP = 16, /* queries that search in step, so that their cache misses overlap */
    WAYS = 8,
    LOOKUP_WORK = 50000, /* a query takes about as long as this many multiply-adds */
    PROBES_PER_NEIGHBOUR = 4,
    SLOTS = 2048, /* a power of two, well above MOST_FOLLOWERS */
    MOST_WORDS = MATCH_LIMIT * 4 / 8,
    SKIMMED_BYTES = 64, /* at once */
    WINDOW_MARGIN = SKIMMED_BYTES + 8 * MOST_WORDS,
};
enum { LONGEST, CLOSE, BROAD, RECENT_LONGEST, RECENT_ALL };

typedef int8_t Bytes16 __attribute__((vector_size(16), aligned(1), may_alias));

typedef struct {
    uint64_t words[MOST_WORDS];
    Size length; /* in tokens */
} Context;

typedef struct {
    int32_t token, length;
    int32_t age;     /* in the cache */
    uint32_t branch; /* in the index: the same for matches that part from the context alike, and zero if it is whole */
} Match;

/* The distinct followers of one query, numbered from 1 in the order met. Between queries all tallies are zero. */
typedef struct {
    int16_t slots[SLOTS]; /* a follower's number, or zero */
    int16_t used[1 + MOST_FOLLOWERS];
    int32_t tokens[1 + MOST_FOLLOWERS];
    uint32_t branches[1 + MOST_NEIGHBOURS]; /* of the latest match. Sorting keeps the rows of a branch together */
    float tallies[TALLIES][1 + MOST_FOLLOWERS + LANES], logs[TALLIES][MOST_FOLLOWERS + LANES];
} Followers;

typedef struct {
    Lookup lookup;
    Size rows; /* of the batch that the queries come from */
    float fading[TALLIES - 1][MATCH_LIMIT + 1]; /* by how much shorter a match is than the longest */
} LookupJob;

INLINE uint32_t token_at(const uint8_t *text, const int width, Size place) {
    uint32_t token = 0;
    memcpy(&token, text + place * width, width);
    return token;
}

INLINE Context context_before(const uint8_t *text, const int width, Size end, Size reach) {
    Context context = {.length = smaller(reach, MATCH_LIMIT)};
    uint8_t padded[MATCH_LIMIT * 4] = {0};
    Size bytes = context.length * width;
    memcpy(padded + MATCH_LIMIT * width - bytes, text + end * width - bytes, bytes);
    for (Size word = 0; word < MATCH_LIMIT * width / 8; word++)
        context.words[word] = word_before(padded, width, MATCH_LIMIT, word);
    return context;
}

INLINE Size place_at(const Index *index, Size row) {
    return larger(MATCH_LIMIT, smaller(index->order[row], MATCH_LIMIT + index->places - 1));
}

/* How many tokens before `place` match. `sign` is negative if the place sorts before the context, zero if all match. */
INLINE Size compare(const uint8_t *text, const int width, Size place, const Context *context, int *sign) {
    for (Size word = 0; word * 8 < context->length * width; word++) {
        uint64_t theirs = word_before(text, width, place, word), ours = context->words[word];
        if (theirs == ours) continue;
        Size length = (word * 8 + __builtin_clzll(theirs ^ ours) / 8) / width;
        if (length >= context->length) break;
        *sign = theirs < ours ? -1 : 1;
        return length;
    }
    *sign = 0;
    return context->length;
}

INLINE int sign_at(const Index *index, const int width, Size row, const Context *context) {
    int sign;
    compare(index->text, width, place_at(index, row), context, &sign);
    return sign;
}

/* For each context, the first row that does not sort before it. */
INLINE void find_first_rows(const Index *index, const int width, const Context *contexts, Size count, Size *rows) {
    for (Size query = 0; query < count; query++) rows[query] = 0;
    for (Size span = index->places + 1, half; span > 1; span -= half) {
        half = span / 2;
        for (Size query = 0; query < count; query++)
            __builtin_prefetch(index->text + place_at(index, rows[query] + half - 1) * width - 8);
        for (Size query = 0; query < count; query++) {
            rows[query] += sign_at(index, width, rows[query] + half - 1, contexts + query) < 0 ? half : 0;
            __builtin_prefetch(index->order + rows[query] + (span - half) / 2);
        }
    }
}

/* The same for a lone context, whose cache misses can only overlap if it probes several rows at once. */
INLINE Size find_first_row(const Index *index, const int width, const Context *context) {
    Size row = 0;
    for (Size span = index->places + 1; span > 1;) {
        span = divide_up(span, WAYS);
        Size ways = smaller(WAYS, (index->places - row) / span + 1), before = 0;
        for (Size way = 1; way < ways; way++)
            __builtin_prefetch(index->text + place_at(index, row + way * span - 1) * width - 8);
        for (Size way = 1; way < ways; way++) before += sign_at(index, width, row + way * span - 1, context) < 0;
        row += before * span;
    }
    return row;
}

/* The row after those from `first` that match in full. Usually there are none, so it gallops. */
INLINE Size find_end_row(const Index *index, const int width, const Context *context, Size first) {
    Size leap = 1;
    for (; first + leap <= index->places && !sign_at(index, width, first + leap - 1, context); leap *= 2) first += leap;
    while (leap /= 2)
        if (first + leap <= index->places && !sign_at(index, width, first + leap - 1, context)) first += leap;
    return first;
}

/* The places of the rows around [first, end), or of rows spread evenly over it. */
static Size choose_places(const Index *index, Size first, Size end, Size wanted, int32_t *places) {
    Size span = larger(end - first, wanted), start = first - (span - (end - first) + 1) / 2, count = 0;
    for (Size pick = 0; pick < wanted; pick++) {
        Size row = start + (span == wanted ? pick : pick * span / wanted);
        if (0 <= row && row < index->places) places[count++] = place_at(index, row);
    }
    return count;
}

/* The same, as if the index lacked the places from hidden[0] up to hidden[1]. It looks only so far for others. */
static Size choose_visible_places(const Index *index, Size first, Size end, Size wanted, const int64_t hidden[2],
                                  int32_t *places) {
    int32_t full[PROBES_PER_NEIGHBOUR * MOST_NEIGHBOURS];
    Size probes = PROBES_PER_NEIGHBOUR * wanted, matching = 0, count = 0;
#define VISIBLE(place) ((place) < hidden[0] || (place) >= hidden[1])
    for (Size probe = 0; probe < smaller(end - first, probes); probe++) {
        full[matching] = place_at(index, first + (end - first > probes ? probe * (end - first) / probes : probe));
        matching += VISIBLE(full[matching]);
    }
    for (; count < smaller(matching, wanted); count++)
        places[count] = full[matching > wanted ? count * matching / wanted : count];
    Size before = (wanted - count + 1) / 2, after = (wanted - count) / 2;
    for (Size row = first - 1, full_at = count + before; count < full_at && row >= larger(0, first - probes); row--) {
        places[count] = place_at(index, row);
        count += VISIBLE(places[count]);
    }
    for (Size row = end, full_at = count + after; count < full_at && row < smaller(index->places, end + probes); row++) {
        places[count] = place_at(index, row);
        count += VISIBLE(places[count]);
    }
    return count;
}

/* A bit for each byte that is not zero, given bytes that are all ones or all zeros. */
INLINE uint64_t bits_of(Bytes16 flags) {
#ifdef __x86_64__
    return (uint16_t)_mm_movemask_epi8((__m128i)flags);
#else
    uint64_t words[2], gather = 0x0102040810204080, lowest = 0x0101010101010101;
    memcpy(words, &flags, sizeof words);
    return (words[0] & lowest) * gather >> 56 | (words[1] & lowest) * gather >> 56 << 8;
#endif
}

/* A bit for each of the SKIMMED_BYTES from `block` on that has the same bytes as `end` at 1 and `back` before it. */
INLINE uint64_t skim(const uint8_t *block, const uint8_t *end, int back) {
    uint64_t bits = 0;
    UNROLLED for (int at = 0; at < SKIMMED_BYTES; at += 16)
        bits |= bits_of((Bytes16)((*(const Bytes16 *)(block + at - 1) == (int8_t)end[-1]) &
                                  (*(const Bytes16 *)(block + at - back) == (int8_t)end[-back]))) << at;
    return bits;
}

/* The latest places in the text just read whose contexts match enough. */
INLINE Size find_recent(const Lookup *lookup, const int width, Size query, const Context *context, uint8_t *window,
                        Match *matches) {
    /* The copy has a margin before it, so whole words and blocks can be read. */
    Size end = smaller(lookup->reach[query], lookup->recent), least = lookup->recent_least, count = 0;
    memcpy(window, lookup->text + (lookup->ends[query] - end) * width, end * width);
    const uint64_t token_starts = UINT64_MAX / ((1 << width) - 1);
    /* The bytes that are compared first: the top one of the last token, and the lowest of it or of the one before. */
    int back = width > 1 ? width : least > 1 ? 2 : 1;
    for (Size block = end * width - SKIMMED_BYTES; block + SKIMMED_BYTES > width; block -= SKIMMED_BYTES) {
        uint64_t bits = least > 0 ? token_starts & skim(window + block, window + end * width, back) : token_starts;
        for (int bit; bits; bits ^= (uint64_t)1 << bit) {
            bit = 63 - __builtin_clzll(bits);
            if (block + bit < width) break;
            int sign;
            Size place = (size_t)(block + bit) / width;
            Size length = smaller(compare(window, width, place, context, &sign), place);
            matches[count] = (Match){token_at(window, width, place), length, end - 1 - place};
            if ((count += length >= least) == MOST_RECENT) return count;
        }
    }
    return count;
}

/* A token's number among the `count` followers so far, which may grow. It has no branch that depends on which. */
INLINE Size follower_number(Followers *followers, Size *count, uint32_t token, Size vocabulary) {
    followers->tokens[0] = token = token < vocabulary ? token : vocabulary - 1; /* so an empty slot ends the search */
    Size slot = token % SLOTS;
    while (followers->tokens[followers->slots[slot]] != (int32_t)token) slot = (slot + 1) % SLOTS;
    Size number = followers->slots[slot], is_new = !number;
    number += -is_new & (*count += is_new);
    followers->slots[slot] = number;
    followers->used[number] = slot;
    followers->tokens[number] = token;
    return number;
}

INLINE Size length_class(Size length) {
    return smaller(length, 8) + (length > 10) + (length > 13) + (length > 17) + (length > 23) + (length > 31);
}

/* Turn one kind of tally into shares and logarithms. Gives its total. */
static float share_out(float *tallies, float *logs, Size count, float *largest_share) {
    Vector totals = splat(0), peaks = splat(0);
    for (Size at = 0; at < count; at += LANES) {
        Vector tally = load(tallies + at);
        totals += tally;
        peaks = choose(tally > peaks, tally, peaks);
        store(logs + at, vector_log(1 + 4 * tally));
    }
    float total = sum_lanes(totals), scale = 1 / (total + 0.3f);
    for (Size at = 0; at < count; at += LANES) store(tallies + at, load(tallies + at) * scale);
    *largest_share = largest_lane(peaks) * scale;
    return total;
}

/* The followers' vectors, weighted by their shares of each tally that is mixed. */
static void mix_vectors(const Lookup *lookup, const Followers *followers, Size count, float *mixed) {
    const int kinds[MIXTURES] = {LONGEST, CLOSE, RECENT_LONGEST};
    for (Size column = 0, width = lookup->mixed_width; column < width; column += 2 * LANES) {
        Vector sums[MIXTURES][2] = {0};
        for (Size number = 1; number <= count; number++) {
            const float *vector = lookup->embedding + followers->tokens[number] * lookup->embedding_width;
            UNROLLED for (int half = 0; half < 2; half++) {
                Size at = column + half * LANES;
                Vector part = at < width ? load_up_to(vector + at, lookup->embedding_width - at, 0) : splat(0);
                UNROLLED for (int mixture = 0; mixture < MIXTURES; mixture++)
                    sums[mixture][half] += followers->tallies[kinds[mixture]][number] * part;
            }
        }
        UNROLLED for (int mixture = 0; mixture < MIXTURES; mixture++)
            UNROLLED for (int half = 0; half < 2; half++) {
                Size at = column + half * LANES;
                if (at < width) store_up_to(mixed + mixture * width + at, width - at, sums[mixture][half]);
            }
    }
}

/* Write one query's followers from entry `first` on, and its mixed vector. Gives the number of followers. */
static Size tally(const LookupJob *job, Followers *followers, const Match *matches, Size counted, Size recent,
                  Size context_length, Size first, float *mixed) {
    const Lookup *lookup = &job->lookup;
    Size longest = 0, shortest = counted ? MATCH_LIMIT : 0, recent_longest = 0;
    for (Size at = 0; at < counted; at++) {
        longest = larger(longest, matches[at].length);
        shortest = smaller(shortest, matches[at].length);
    }
    for (Size at = counted; at < counted + recent; at++) recent_longest = larger(recent_longest, matches[at].length);

    Size count = 0;
    for (Size at = 0; at < counted; at++) {
        Size before = count, number = follower_number(followers, &count, matches[at].token, lookup->vocabulary);
        uint32_t branch = matches[at].branch;
        bool is_repeat = (count == before) & (branch != 0) & (branch == followers->branches[number]);
        followers->branches[number] = branch;
        UNROLLED for (int kind = LONGEST; kind <= BROAD; kind++)
            followers->tallies[kind][number] +=
                job->fading[kind][longest - matches[at].length] * (kind != CLOSE || !is_repeat);
    }
    Size distinct = count;
    for (const Match *match = matches + counted; match < matches + counted + recent; match++) {
        Size number = follower_number(followers, &count, match->token, lookup->vocabulary);
        followers->tallies[RECENT_LONGEST][number] += job->fading[RECENT_LONGEST][recent_longest - match->length];
        followers->tallies[RECENT_ALL][number] += 32.0f / (32 + match->age);
    }

    float totals[TALLIES], peaks[TALLIES];
    for (int kind = 0; kind < TALLIES; kind++)
        totals[kind] = share_out(followers->tallies[kind] + 1, followers->logs[kind], count, peaks + kind);
    mix_vectors(lookup, followers, count, mixed);
    for (Size at = 0; at < count; at++) {
        float *features = lookup->features + (first + at) * FEATURES;
        UNROLLED for (int kind = 0; kind < TALLIES; kind++) {
            features[kind] = followers->logs[kind][at];
            features[TALLIES + kind] = followers->tallies[kind][1 + at];
        }
        lookup->tokens[first + at] = followers->tokens[1 + at];
        followers->slots[followers->used[1 + at]] = 0;
    }
    for (int kind = 0; kind < TALLIES; kind++) memset(followers->tallies[kind] + 1, 0, count * sizeof(float));

    float *classes = mixed + MIXTURES * lookup->mixed_width, *figures = classes + 3 * LENGTH_CLASSES;
    memset(classes, 0, SUMMARY * sizeof *classes);
    classes[length_class(longest)] = classes[LENGTH_CLASSES + length_class(shortest)] = 1;
    classes[2 * LENGTH_CLASSES + length_class(recent_longest)] = 1;
    figures[0] = logf(1 + totals[LONGEST]) / 2;
    figures[1] = logf(1 + distinct) / 2;
    figures[2] = logf(1 + totals[RECENT_LONGEST]) / 2;
    figures[3] = peaks[LONGEST];
    figures[4] = peaks[CLOSE];
    figures[5] = peaks[RECENT_LONGEST];
    figures[6] = longest == context_length;
    return count;
}

INLINE void look_up_group_of(const LookupJob *job, Size group, const int width) {
    const Lookup *lookup = &job->lookup;
    const Index *index = &lookup->index;
    Size first = group * GROUP, count = smaller(GROUP, lookup->queries - first), steps = lookup->queries / job->rows;
    Size queries[GROUP], rows[GROUP], counted[GROUP];
    Context contexts[GROUP];
    for (Size at = 0; at < count; at++) {
        Size query = queries[at] = (first + at) % steps * job->rows + (first + at) / steps;
        contexts[at] = context_before(lookup->text, width, lookup->ends[query], lookup->reach[query]);
    }
    bool is_searched = false; /* training hides the whole index from many rows */
    for (Size at = 0; at < count; at++) {
        const int64_t *hidden = lookup->hidden ? lookup->hidden + 2 * queries[at] : NULL;
        is_searched |= !hidden || hidden[0] > MATCH_LIMIT || hidden[1] < MATCH_LIMIT + index->places;
        counted[at] = 0;
    }
    if (is_searched && count == 1) rows[0] = find_first_row(index, width, contexts);
    else if (is_searched) find_first_rows(index, width, contexts, count, rows);

    int32_t places[GROUP][MOST_NEIGHBOURS];
    for (Size at = 0; is_searched && at < count; at++) {
        Size end = find_end_row(index, width, contexts + at, rows[at]), wanted = lookup->neighbours;
        const int64_t *hidden = lookup->hidden ? lookup->hidden + 2 * queries[at] : NULL;
        counted[at] = hidden ? choose_visible_places(index, rows[at], end, wanted, hidden, places[at])
                             : choose_places(index, rows[at], end, wanted, places[at]);
    }

    Followers followers;
    memset(followers.slots, 0, sizeof followers.slots);
    /* A lone query pays for all of this clearing, and a small vocabulary needs little of it. */
    Size most = 1 + smaller(lookup->vocabulary, MOST_FOLLOWERS);
    memset(followers.branches, 0, smaller(most, 1 + MOST_NEIGHBOURS) * sizeof *followers.branches);
    for (int kind = 0; kind < TALLIES; kind++) memset(followers.tallies[kind], 0, (most + LANES) * sizeof(float));
    Match matches[MOST_FOLLOWERS];
    uint8_t window[WINDOW_MARGIN + lookup->recent * width];
    memset(window, 0, WINDOW_MARGIN);
    for (Size at = 0, entry = first * lookup->capacity; at < count; at++) {
        for (Size ahead = at ? at + 1 : 0; ahead <= at + 1 && ahead < count; ahead++)
            for (Size pick = 0; pick < counted[ahead]; pick++)
                __builtin_prefetch(index->text + (Size)places[ahead][pick] * width - 4);
        for (Size pick = 0; pick < counted[at]; pick++) {
            int sign;
            Size place = places[at][pick], length = compare(index->text, width, place, contexts + at, &sign);
            matches[pick] = (Match){token_at(index->text, width, place), length};
            if (lookup->kneser_ney && sign)
                matches[pick].branch = 1 + length + MATCH_LIMIT * token_at(index->text, width, place - length - 1);
        }
        Size query = queries[at];
        Size recent = find_recent(lookup, width, query, contexts + at, window + WINDOW_MARGIN, matches + counted[at]);
        float *mixed = lookup->mixed + query * (MIXTURES * lookup->mixed_width + SUMMARY);
        lookup->spans[2 * query] = entry;
        entry += tally(job, &followers, matches, counted[at], recent, contexts[at].length, entry, mixed);
        lookup->spans[2 * query + 1] = entry;
    }
}

static void look_up_group(const void *argument, Size group, int worker) {
    const LookupJob *job = argument;
    if (job->lookup.index.width == 1) look_up_group_of(job, group, 1);
    else if (job->lookup.index.width == 2) look_up_group_of(job, group, 2);
    else look_up_group_of(job, group, 4);
}

/* Queries come step by step, and are answered row by row, for one row's steps meet the same tokens and vectors. */
static Size rows_of(const Lookup *lookup) {
    for (Size rows = 1; rows < lookup->queries; rows++)
        if (lookup->ends[rows] == lookup->ends[0] + 1) return lookup->queries % rows ? 1 : rows;
    return 1;
}

static void look_up(const Lookup *lookup, int threads) {
    LookupJob job = {.lookup = *lookup, .rows = rows_of(lookup)};
    double sharpness = lookup->sharpness, rates[TALLIES - 1] = {INFINITY, 0.7 * sharpness, 0.15 * sharpness, sharpness};
    if (lookup->kneser_ney) rates[CLOSE] = 0.7, rates[BROAD] = 0.3;
    for (int kind = 0; kind < TALLIES - 1; kind++) {
        double weight = 1, factor = exp(-rates[kind]);
        for (int gap = 0; gap <= MATCH_LIMIT; gap++, weight *= factor) job.fading[kind][gap] = weight;
    }
    threads = threads_worth_using((double)LOOKUP_WORK * lookup->queries, threads);
    run_tasks(look_up_group, &job, divide_up(lookup->queries, GROUP), threads);
}
