/* What followed a context, in the corpus and in the text just read. A file's places and ids are never trusted. */
#include <math.h>

#include "counts.h"
#include "threads.h"

#define INLINE static inline __attribute__((always_inline))

enum {
    GROUP = 16, /* queries that search in step, so that their cache misses overlap */
    PROBES_PER_NEIGHBOUR = 4,
    SLOTS = 2048, /* a power of two, well above MOST_NEIGHBOURS + MOST_RECENT */
    MOST_WORDS = MATCH_LIMIT * 4 / 8,
};
enum { LONGEST, CLOSE, BROAD, RECENT_LONGEST, RECENT_ALL };

typedef float Floats4 __attribute__((vector_size(16), aligned(4), may_alias));
typedef uint8_t Bytes16 __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint64_t Words2 __attribute__((vector_size(16)));

typedef struct {
    uint64_t words[MOST_WORDS];
    Size length; /* in tokens */
} Context;

typedef struct {
    int32_t token, length, age;
} Match;

/* The distinct followers of one query, in the order met. */
typedef struct {
    int16_t slots[SLOTS]; /* one more than a follower's number, or zero */
    int16_t used[MOST_NEIGHBOURS + MOST_RECENT];
    float tallies[MOST_NEIGHBOURS + MOST_RECENT][TALLIES];
    int32_t *tokens;
    Size count;
} Followers;

typedef struct {
    Lookup lookup;
    float fading[TALLIES - 1][MATCH_LIMIT + 1]; /* by how much shorter a match is than the longest */
} LookupJob;

INLINE uint32_t token_at(const uint8_t *text, const int width, Size place) {
    uint32_t token = 0;
    memcpy(&token, text + place * width, width);
    return token;
}

INLINE Size place_at(const Index *index, Size row) {
    return larger(MATCH_LIMIT, smaller(index->order[row], MATCH_LIMIT + index->places - 1));
}

/* How many tokens before `place` match. `sign` is negative if the place sorts before the context, zero if all match. */
INLINE Size compare(const Index *index, const int width, Size place, const Context *context, int *sign) {
    for (Size word = 0; word * 8 < context->length * width; word++) {
        uint64_t theirs = word_before(index->text, width, place, word), ours = context->words[word];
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
    compare(index, width, place_at(index, row), context, &sign);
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

/* Whether any of the 16 bytes before `place` follows the two bytes that come before `end`. */
INLINE bool may_match_before(const uint8_t *text, Size place, Size end) {
    const uint8_t *block = text + place - 16;
    Words2 hits = (Words2)((*(const Bytes16 *)(block - 1) == text[end - 1]) & (*(const Bytes16 *)(block - 2) == text[end - 2]));
    return hits[0] | hits[1];
}

/* The latest places in the text just read whose contexts match enough. */
INLINE Size find_recent(const Lookup *lookup, const int width, Size end, Size reach, Match *matches) {
    const uint8_t *text = lookup->text;
    Size start = end - smaller(reach, lookup->recent), count = 0;
    bool skims = width == 1 && lookup->recent_least >= 2;
    for (Size top = end; top > start + 1; top -= 16) {
        if (skims && top - 18 >= start && !may_match_before(text, top, end)) continue;
        for (Size place = top - 1; place >= larger(top - 16, start + 1); place--) {
            Size length = 0, most = smaller(MATCH_LIMIT, place - start);
            while (length < most && token_at(text, width, place - 1 - length) == token_at(text, width, end - 1 - length))
                length++;
            if (length < lookup->recent_least) continue;
            matches[count++] = (Match){token_at(text, width, place), length, end - 1 - place};
            if (count == MOST_RECENT) return count;
        }
    }
    return count;
}

INLINE float *tallies_of(Followers *followers, uint32_t token, Size vocabulary) {
    if (token >= vocabulary) token = vocabulary - 1;
    Size slot = token % SLOTS;
    for (; followers->slots[slot]; slot = (slot + 1) % SLOTS)
        if (followers->tokens[followers->slots[slot] - 1] == (int32_t)token)
            return followers->tallies[followers->slots[slot] - 1];
    followers->tokens[followers->count] = token;
    followers->used[followers->count] = slot;
    followers->slots[slot] = ++followers->count;
    return memset(followers->tallies[followers->count - 1], 0, sizeof *followers->tallies);
}

INLINE Size length_class(Size length) {
    return smaller(length, 8) + (length > 10) + (length > 13) + (length > 17) + (length > 23) + (length > 31);
}

INLINE void add_scaled(float *to, const float *from, float factor, Size count) {
    if (!factor) return;
    Size at = 0;
    for (; at + 4 <= count; at += 4) *(Floats4 *)(to + at) += factor * *(const Floats4 *)(from + at);
    for (; at < count; at++) to[at] += factor * from[at];
}

/* Write one query's followers from entry `first` on, and its mixed vector. Gives the number of followers. */
static Size tally(const LookupJob *job, Followers *followers, const Match *matches, Size counted, Size recent,
                  Size context_length, Size first, float *mixed) {
    const Lookup *lookup = &job->lookup;
    Size longest = 0, shortest = counted ? MATCH_LIMIT : 0, recent_longest = 0, width = lookup->mixed_width;
    for (Size at = 0; at < counted; at++) {
        longest = larger(longest, matches[at].length);
        shortest = smaller(shortest, matches[at].length);
    }
    for (Size at = counted; at < counted + recent; at++) recent_longest = larger(recent_longest, matches[at].length);

    followers->tokens = lookup->tokens + first;
    followers->count = 0;
    for (Size at = 0; at < counted; at++) {
        float *tallies = tallies_of(followers, matches[at].token, lookup->vocabulary);
        for (int kind = LONGEST; kind <= BROAD; kind++) tallies[kind] += job->fading[kind][longest - matches[at].length];
    }
    Size distinct = followers->count;
    for (Size at = counted; at < counted + recent; at++) {
        float *tallies = tallies_of(followers, matches[at].token, lookup->vocabulary);
        tallies[RECENT_LONGEST] += job->fading[RECENT_LONGEST][recent_longest - matches[at].length];
        tallies[RECENT_ALL] += 32.0f / (32 + matches[at].age);
    }

    float totals[TALLIES] = {0}, peaks[TALLIES] = {0}, scales[TALLIES];
    for (Size at = 0; at < followers->count; at++) {
        followers->slots[followers->used[at]] = 0;
        for (int kind = 0; kind < TALLIES; kind++) {
            float count = followers->tallies[at][kind];
            totals[kind] += count;
            peaks[kind] = count > peaks[kind] ? count : peaks[kind];
        }
    }
    for (int kind = 0; kind < TALLIES; kind++) scales[kind] = 1 / (totals[kind] + 0.3f);
    memset(mixed, 0, (MIXTURES * width + SUMMARY) * sizeof *mixed);
    for (Size at = 0; at < followers->count; at++) {
        float *logs = lookup->features + (first + at) * FEATURES, *shares = logs + TALLIES;
        for (int kind = 0; kind < TALLIES; kind++) {
            float count = followers->tallies[at][kind];
            logs[kind] = count ? logf(1 + 4 * count) : 0;
            shares[kind] = count * scales[kind];
        }
        const float *vector = lookup->embedding + followers->tokens[at] * lookup->embedding_width;
        add_scaled(mixed, vector, shares[LONGEST], width);
        add_scaled(mixed + width, vector, shares[CLOSE], width);
        add_scaled(mixed + 2 * width, vector, shares[RECENT_LONGEST], width);
    }
    float *classes = mixed + MIXTURES * width, *figures = classes + 3 * LENGTH_CLASSES;
    classes[length_class(longest)] = classes[LENGTH_CLASSES + length_class(shortest)] = 1;
    classes[2 * LENGTH_CLASSES + length_class(recent_longest)] = 1;
    figures[0] = logf(1 + totals[LONGEST]) / 2;
    figures[1] = logf(1 + distinct) / 2;
    figures[2] = logf(1 + totals[RECENT_LONGEST]) / 2;
    figures[3] = peaks[LONGEST] * scales[LONGEST];
    figures[4] = peaks[CLOSE] * scales[CLOSE];
    figures[5] = peaks[RECENT_LONGEST] * scales[RECENT_LONGEST];
    figures[6] = longest == context_length;
    return followers->count;
}

INLINE void look_up_group_of(const LookupJob *job, Size group, const int width) {
    const Lookup *lookup = &job->lookup;
    const Index *index = &lookup->index;
    Size first = group * GROUP, count = smaller(GROUP, lookup->queries - first), rows[GROUP], counted[GROUP];
    Context contexts[GROUP];
    for (Size at = 0; at < count; at++) {
        uint8_t padded[MATCH_LIMIT * 4] = {0};
        Size length = contexts[at].length = smaller(lookup->reach[first + at], MATCH_LIMIT);
        memcpy(padded + (MATCH_LIMIT - length) * width, lookup->text + (lookup->ends[first + at] - length) * width,
               length * width);
        for (Size word = 0; word < MATCH_LIMIT * width / 8; word++)
            contexts[at].words[word] = word_before(padded, width, MATCH_LIMIT, word);
    }
    find_first_rows(index, width, contexts, count, rows);

    int32_t places[GROUP][MOST_NEIGHBOURS];
    for (Size at = 0; at < count; at++) {
        Size end = find_end_row(index, width, contexts + at, rows[at]), wanted = lookup->neighbours;
        counted[at] = lookup->hidden
                          ? choose_visible_places(index, rows[at], end, wanted, lookup->hidden + 2 * (first + at), places[at])
                          : choose_places(index, rows[at], end, wanted, places[at]);
    }

    Followers followers;
    memset(followers.slots, 0, sizeof followers.slots);
    Match matches[MOST_NEIGHBOURS + MOST_RECENT];
    for (Size at = 0, entry = first * lookup->capacity; at < count; at++) {
        for (Size pick = 0; at + 1 < count && pick < counted[at + 1]; pick++)
            __builtin_prefetch(index->text + (Size)places[at + 1][pick] * width - 4);
        for (Size pick = 0; pick < counted[at]; pick++) {
            int sign;
            Size place = places[at][pick], length = compare(index, width, place, contexts + at, &sign);
            matches[pick] = (Match){token_at(index->text, width, place), length, 0};
        }
        Size query = first + at;
        Size recent = find_recent(lookup, width, lookup->ends[query], lookup->reach[query], matches + counted[at]);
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

void look_up(const Lookup *lookup, int threads) {
    LookupJob job = {.lookup = *lookup};
    const double rates[TALLIES - 1] = {INFINITY, 0.7, 0.15, 1.0};
    for (int kind = 0; kind < TALLIES - 1; kind++) {
        double weight = 1, factor = exp(-rates[kind] * lookup->sharpness);
        for (int gap = 0; gap <= MATCH_LIMIT; gap++, weight *= factor) job.fading[kind][gap] = weight;
    }
    run_tasks(look_up_group, &job, divide_up(lookup->queries, GROUP), threads_worth_using(5e4 * lookup->queries, threads));
}
