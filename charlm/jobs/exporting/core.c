/* The kernels as WebAssembly, with the entry points that js/ calls. An instance holds one model.

After changing any C, rebuild core.wasm with `python .ci/platforms.py wasm --update`. */
#include <stdlib.h>

#include "layers/csrc/path_portable.c"

#include "format1/tables.h"
#include "layers/csrc/keys.h"
#include "layers/csrc/step.h"

#define EXPORT(name) __attribute__((export_name(#name))) core_##name

__attribute__((import_name("outOfMemory"))) void out_of_memory(void); /* it throws */

/* One thread, and plain memory. */

void run_tasks(Task *run, const void *job, Size tasks, int threads) {
    for (Size task = 0; task < tasks; task++) run(job, task, 0);
}

int threads_worth_using(double work, int threads) { return 1; }

void *EXPORT(allocate)(size_t bytes) {
    void *block = malloc(bytes + 1);
    if (!block) out_of_memory();
    return block;
}

void EXPORT(free)(void *block) { free(block); }
float *acquire(Size floats) { return core_allocate(floats * sizeof(float)); }
void release(float *buffer) { free(buffer); }

void EXPORT(widen)(const uint16_t *halves, Size count, float *floats) {
    for (Size at = 0; at < count; at++) {
        union { uint32_t bits; float value; } moved = {(halves[at] & 0x8000u) << 16 | (halves[at] & 0x7fffu) << 13};
        floats[at] = moved.value * 0x1p112f; /* the difference between the exponents' biases */
    }
}

/* Layers. */

static Handle *kept(Handle handle) { return memcpy(core_allocate(sizeof handle), &handle, sizeof handle); }

Handle *EXPORT(make_layer)(const char *name, Size inputs, Size hidden, float *input_weight, float *hidden_weight,
                           float *bias, float *extra) {
    LayerShape shape = {cells, inputs, hidden};
    while (strcmp(shape.cell->name, name)) shape.cell++;
    return kept((Handle){&PATH, pack_layer(shape, (Weights){input_weight, hidden_weight, bias, extra}, 1), shape});
}

Handle *EXPORT(make_linear)(Size inputs, Size outputs, const float *weight, const float *bias, bool normalize) {
    LinearShape shape = {1, inputs, outputs};
    return kept((Handle){&PATH, pack_linear(shape, weight, bias, 1), .linear = shape, .normalize = normalize});
}

void EXPORT(apply)(const Handle *layer, Size rows, const float *inputs, float *outputs) {
    LinearShape shape = {rows, layer->linear.inputs, layer->linear.outputs};
    linear_forward(shape, layer->packed, layer->normalize, inputs, outputs, 1);
}

/* Read one sequence from either end, and update `state`. Each step's outputs go to `column` of a row of `columns`. */
void EXPORT(scan)(const Handle *layer, Size steps, bool leftward, const float *inputs, float *state, float *outputs,
                  Size column, Size columns) {
    for (Size step = 0; step < steps; step++) {
        Size at = leftward ? steps - 1 - step : step;
        Scan scan = {1, 1, inputs + at * layer->layer.inputs, .first_state = state, .last_state = state,
                     .outputs = outputs + at * columns + column};
        scan_forward(layer->layer, layer->packed, scan, NULL, 1);
    }
}

void EXPORT(tanh)(float *values, Size count) {
    for (Size at = 0; at < count; at += LANES)
        store_up_to(values + at, count - at, vector_tanh(load_up_to(values + at, count - at, 0)));
}

void EXPORT(log_softmax)(float *logits, Size count) { log_softmax(logits, 1, count, 1); }

/* Dot-product attention over `memory` [length, width]. The first `width` floats of `both` ask, and the next gain. */
void EXPORT(attend)(const float *memory, Size length, Size width, float *both) {
    float *scores = acquire(length);
    for (Size at = 0; at < length; at++) {
        Vector sum = splat(0);
        for (Size unit = 0; unit < width; unit += LANES)
            sum += load_up_to(both + unit, width - unit, 0) * load_up_to(memory + at * width + unit, width - unit, 0);
        scores[at] = sum_lanes(sum);
    }
    log_softmax(scores, 1, length, 1);
    for (Size at = 0; at < length; at++) add_scaled(both + width, memory + at * width, expf(scores[at]), width);
    release(scores);
}

/* Add runs of a table's rows to `sums` [bags, width]. A negative row adds nothing, and `weights` may be NULL. */
void EXPORT(sum_rows)(const float *table, Size width, const int32_t *rows, const float *weights, const int32_t *sizes,
                      Size bags, float *sums) {
    for (Size bag = 0, at = 0; bag < bags; bag++)
        for (Size end = at + sizes[bag]; at < end; at++)
            if (rows[at] >= 0)
                add_scaled(sums + bag * width, table + rows[at] * width, weights ? weights[at] : 1, width);
}

/* Hashed features. */

Size EXPORT(hash_text)(const uint32_t *codes, Size length, Size span, Size ngrams, bool jamo, Key *keys,
                       int32_t *sizes) {
    return hash_text((Word){codes, length}, span, ngrams, jamo, keys, sizes);
}

/* The forms of each word lie end to end. */
void EXPORT(hash_sentence)(const uint32_t *codes, const int32_t *lengths, Size words,
                           Key (*keys)[WORD_KEYS + PAIR_KEYS]) {
    for (Size word = 0; word < words; word++) {
        Word forms[FORMS];
        for (int form = 0; form < FORMS; form++, codes += *lengths++) forms[form] = (Word){codes, *lengths};
        hash_word(forms, keys[word]);
    }
    hash_pairs(keys, words);
}

/* Each key's place among the sorted `known` ones, or -1. */
void EXPORT(find_keys)(const Key *known, Size known_count, const Key *keys, Size count, int32_t *places) {
    for (Size at = 0; at < count; at++) {
        Size low = 0;
        for (Size span = known_count; span > 1; span -= span / 2)
            low += known[low + span / 2] <= keys[at] ? span / 2 : 0;
        places[at] = known_count && keys[at] && known[low] == keys[at] ? low : -1;
    }
}

/* The language model. A context is its latest ids, the oldest first, each of `index.width` bytes. */

static StepJob network;
static Tables tables;
static const float *label_vectors;

/* Where the first layer has no inputs, `embedding` holds each token's input product. */
void EXPORT(set_network)(Handle **chain, Size layers, Size length, const float *embedding, const float *labels,
                         int id_bytes, float sure) {
    static const int64_t first_row = 0;
    LayerShape first = chain[0]->layer;
    Size width = first.inputs ? first.inputs : first.cell->gates * first.hidden;
    network = (StepJob){chain, layers, length, larger(width, chain[layers]->linear.outputs),
                        {1, 1, .ids = first.inputs ? NULL : &first_row}, .softmax = true, .sure = sure};
    network.lookup = (Lookup){{.width = id_bytes}, .embedding = embedding, .embedding_width = width,
                              .vocabulary = chain[length - 1]->linear.outputs, .capacity = MOST_FOLLOWERS};
    label_vectors = labels;
}

/* Without an `order`, the index is sorted here. */
void EXPORT(set_counts)(Handle *mixer, Handle *gains, const uint8_t *text, int32_t *order, Size places, Size neighbours,
                        Size recent, Size recent_least, double sharpness, Size mixed_width, int kneser_ney) {
    Lookup *lookup = &network.lookup;
    network.mixer = mixer, network.gains = gains, network.widest = larger(network.widest, mixer->linear.inputs);
    lookup->index = (Index){text, order ? order : core_allocate(places * sizeof *order), places, lookup->index.width};
    lookup->neighbours = neighbours, lookup->recent = recent, lookup->recent_least = recent_least;
    lookup->sharpness = sharpness, lookup->mixed_width = mixed_width, lookup->kneser_ney = kneser_ney;
    if (order || !places) return;
    int64_t *edges = core_allocate((BUCKETS + 1) * sizeof *edges);
    deal_places(lookup->index, edges);
    if (!sort_buckets(lookup->index, edges, BUCKETS, 1)) out_of_memory();
    free(edges);
}

void EXPORT(set_ngram_table)(const int32_t *orders, Size count, const int64_t *keys, Size rows, Size slots,
                             const float *vectors) {
    int32_t *row_at = memset(core_allocate(slots * sizeof *row_at), 0, slots * sizeof *row_at);
    for (Size row = 1; row < rows; row++) row_at[(uint64_t)keys[row] % slots] = row;
    tables.ngram_orders = orders, tables.ngram_count = count, tables.ngram_keys = keys, tables.ngram_vectors = vectors;
    tables.slots = slots, tables.row_at = row_at, tables.width = network.lookup.embedding_width;
}

void EXPORT(set_recall_table)(const int32_t *orders, Size count, const int64_t *entries, Size entry_count,
                              const float *vectors, const float *bias) {
    tables.recall_orders = orders, tables.recall_count = count, tables.entries = entries;
    tables.entry_count = entry_count, tables.recall_vectors = vectors, tables.recall_bias = bias;
    tables.width = network.lookup.embedding_width;
}

static void latest_first(const uint8_t *context, Size length, int32_t latest[MATCH_LIMIT]) {
    for (Size back = 0; back < MATCH_LIMIT; back++)
        latest[back] = back < length ? token_at(context, network.lookup.index.width, length - 1 - back) : 0;
}

/* Read the context's last token, and update `state`. The log probabilities go after it, and then any damped ones. */
void EXPORT(step)(const uint8_t *context, Size length, Size label, float *state, Size state_size, float damping) {
    StepJob job = network;
    Size width = job.lookup.embedding_width;
    int32_t latest[MATCH_LIMIT];
    float vector[width];
    latest_first(context, length, latest);
    memcpy(vector, job.lookup.embedding + latest[0] * width, sizeof vector);
    if (label_vectors) add_scaled(vector, label_vectors + label * width, 1, width);
    job.guess = add_table_vectors(&tables, latest, vector, &job.guess_boost);
    job.scan.inputs = vector, job.scan.last_state = state, job.outputs = state + state_size;
    job.lookup.text = context, job.end = job.reach = length, job.damping = damping;
    if (damping) job.damped = job.outputs + job.lookup.vocabulary;
    take_step(&job);
}

/* How many of the context's last tokens, up to MATCH_LIMIT, are in the corpus in that order. */
Size EXPORT(match_length)(const uint8_t *context, Size length) {
    const Index *index = &network.lookup.index;
    int32_t latest[MATCH_LIMIT];
    latest_first(context, length, latest);
    if (!index->places) return recalled_length(&tables, latest);
    Context sought = context_before(context, index->width, length, length);
    Size row = find_first_row(index, index->width, &sought), longest = 0;
    for (Size near = larger(0, row - 1); near <= row && near < index->places; near++)
        longest = larger(longest, compare(index->text, index->width, place_at(index, near), &sought, &(int){0}));
    return longest;
}

Size EXPORT(draw)(const float *logits, Size count, double temperature, double uniform) {
    return draw(logits, count, temperature, uniform);
}

/* The seed's random number in [0, 1) at this place, by SplitMix64. */
double EXPORT(uniform)(double seed, double place) {
    return (scrambled(scrambled(seed) + (uint64_t)place * KEY_BASE) >> 11) * 0x1p-53;
}

/* The 16-byte BLAKE2b digest (RFC 7693), by which text/fingerprints.py knows the corpus's sequences. */
void EXPORT(blake2b)(const uint8_t *bytes, Size length, uint8_t digest[16]) {
    static const uint64_t start[8] = {0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
                                      0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};
    /* Each round's order of the block's words, in hexadecimal digits from the left. */
    static const uint64_t orders[10] = {0x0123456789abcdef, 0xea489fd61c02b753, 0xb8c052fdae367194, 0x7931dcbe265a40f8,
                                        0x905724afe1bc683d, 0x2c6a0b834d75fe19, 0xc51fed4a0763928b, 0xdb7ec13950f4862a,
                                        0x6fe9b308c2d714a5, 0xa2847615fb9e3cd0};
    uint64_t hash[8], work[16];
    memcpy(hash, start, sizeof hash);
    hash[0] ^= 0x01010010;
    for (Size done = 0; !done || done < length; done += 128) {
        uint64_t block[16] = {0};
        memcpy(block, bytes + done, smaller(128, length - done));
        for (int at = 0; at < 16; at++) work[at] = at < 8 ? hash[at] : start[at - 8];
        work[12] ^= smaller(length, done + 128);
        if (done + 128 >= length) work[14] = ~work[14];
        for (int turn = 0; turn < 12 * 16; turn++) {
            /* A round mixes the four columns and then the four diagonals, each in two turns. */
            int a = turn / 2 % 4, slant = turn / 8 % 2, b = 4 + (a + slant) % 4, c = 8 + (a + 2 * slant) % 4;
            int d = 12 + (a + 3 * slant) % 4;
            work[a] += work[b] + block[orders[turn / 16 % 10] >> (60 - 4 * (turn % 16)) & 15];
            work[d] = __builtin_rotateright64(work[d] ^ work[a], turn % 2 ? 16 : 32);
            work[c] += work[d];
            work[b] = __builtin_rotateright64(work[b] ^ work[c], turn % 2 ? 63 : 24);
        }
        for (int at = 0; at < 8; at++) hash[at] ^= work[at] ^ work[at + 8];
    }
    memcpy(digest, hash, 16);
}
