/* The hashed features of the classifier and the tagger, as text/features.py defines them. No key may ever change. */
#pragma once

#include <string.h>

#include "kernels.h"

typedef uint64_t Key; /* zero stands for a feature that is absent */

typedef struct {
    const uint32_t *codes;
    Size length;
} Word;

enum { EDGE = 0x110000, FIRST_SYLLABLE = 0xAC00, SYLLABLES = 11172, FINALS = 28 };
enum { FORMS = 4, WORD_KEYS = 25, PAIR_KEYS = 3 };
/* Equal letters in two roles are two features. The first three are also the order of a word's first keys. */
enum { AS_LOWER = 1, AS_WRITTEN, AS_SHAPE, AS_PREFIX, AS_SUFFIX, AS_INNER, AS_CHARACTER, AS_OPEN_SYLLABLE = 9 };
static const Key KEY_BASE = 0x9E3779B97F4A7C15u;

/* The last step of SplitMix64. */
static inline Key scrambled(Key value) {
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9u;
    value = (value ^ value >> 27) * 0x94D049BB133111EBu;
    return value ^ value >> 31;
}

static inline Key joined(Key first, Key second) { return first && second ? scrambled(first * KEY_BASE + second) : 0; }

static inline Key part_key(Key role, Word word, Size start, Size end) {
    if (start < 0 || end > word.length) return 0;
    Key sum = 0;
    while (end > start) sum = sum * KEY_BASE + scrambled(word.codes[--end] + 1);
    return joined(role, sum);
}

static inline Key prefix_key(Word word, Size size) { return part_key(AS_PREFIX, word, 0, size); }

static inline Key suffix_key(Word word, Size size) {
    return part_key(AS_SUFFIX, word, word.length - size, word.length);
}

/* The forms of a word are its lower case, itself, its shape, and its lower case decomposed. */
static inline void hash_word(const Word forms[FORMS], Key keys[WORD_KEYS]) {
    Word lower = forms[0], decomposed = forms[3];
    for (int form = 0; form < 3; form++) *keys++ = part_key(AS_LOWER + form, forms[form], 0, forms[form].length);
    for (int size = 1; size <= 4; size++) *keys++ = prefix_key(lower, size);
    for (int size = 1; size <= 5; size++) *keys++ = suffix_key(lower, size);
    Key role = decomposed.length == lower.length ? 0 : AS_CHARACTER;
    for (int size = 2; size <= 5; size += 3) *keys++ = joined(role, prefix_key(decomposed, size));
    for (int size = 1; size <= 6; size += size < 4 ? 1 : 2) *keys++ = joined(role, suffix_key(decomposed, size));
    for (int size = 1; size <= 2; size++)
        for (Size end = lower.length - 1; end >= lower.length - 3; end--)
            *keys++ = end > size ? part_key(AS_INNER, lower, end - size, end) : 0;
}

/* Each word of a sentence has WORD_KEYS keys from `hash_word`, and gets PAIR_KEYS more after them. */
static inline void hash_pairs(Key (*keys)[WORD_KEYS + PAIR_KEYS], Size words) {
    enum { LOWER = 0, SHAPE = 2, NEXT = 1 };
    for (Size at = 0; at < words; at++) {
        Key *own = keys[at];
        own[WORD_KEYS] = joined(at ? keys[at - 1][SHAPE] : EDGE, own[SHAPE]);
        own[WORD_KEYS + 1] = joined(at ? keys[at - 1][LOWER] : EDGE, own[LOWER]);
        own[WORD_KEYS + 2] = joined(joined(NEXT, own[LOWER]), at + 1 < words ? keys[at + 1][LOWER] : EDGE);
    }
}

/* A classifier's text, which has a space at each end. Each character gets a row of `ngrams + jamo + 2` keys, and each
token its size. Gives the number of tokens. */
static inline Size hash_text(Word text, Size span, Size ngrams, bool jamo, Key *keys, int32_t *sizes) {
    Size columns = ngrams + jamo + 2, tokens = 0, depth = -1;
    Key word = 0, word_before = EDGE;
    for (Size at = 0; at < text.length; at++, depth++, keys += columns) {
        uint32_t code = text.codes[at], syllable = code - FIRST_SYLLABLE;
        Key character = joined(AS_CHARACTER, code + 1);
        memset(keys, 0, columns * sizeof *keys);
        for (Size order = 0; order < ngrams; order++)
            keys[order] = order ? joined(at ? keys[order - 1 - columns] : EDGE, character) : character;
        if (jamo && syllable < SYLLABLES) keys[ngrams] = joined(AS_OPEN_SYLLABLE, syllable / FINALS + 1);

        /* A word takes the space after it, and the first word also the space before it. */
        if (!at || (at > 1 && depth % span == 0 && code != ' ')) sizes[tokens++] = 0;
        sizes[tokens - 1]++;
        word += joined(depth + 1, character);
        if (at && code == ' ') {
            keys[columns - 2] = word;
            keys[columns - 1] = joined(word_before, word);
            word_before = word, word = 0, depth = -1;
        }
    }
    return tokens;
}
