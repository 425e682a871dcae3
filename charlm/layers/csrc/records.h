/* The memory of a scan.

Each step of each row has a record: the state before the step, the cell's slots, the input, and a note. The gates'
slots start as the input product. The forward step turns them into activations, and the backward step into gradients.

Rows are cut into blocks, and one thread takes a block through all steps, so no step needs a barrier. A tape holds the
records step after step whatever the blocks are, so the sums over it do not depend on the number of threads.
*/
#pragma once

#include "matmul.h"

/* Slots count from the first gate. The state comes before it. */
enum { OLD_H = -1, OLD_C = -2 };

/* Without a tape, about this many records have their input product computed together. */
enum { CHUNK_RECORDS = 128 };

typedef struct __attribute__((may_alias, packed)) {
    int32_t id; /* in a scan of ids */
    bool reset;
} Note;

/* Sizes and offsets in floats. A pointer to a record points at its first gate. */
typedef struct {
    Size slot, gates, state, input_offset, note_offset, stride;
} Layout;

INLINE Layout layout_of(LayerShape shape) {
    Size slot = padded(shape.hidden), state = shape.cell->state_parts * slot;
    Size input_offset = shape.cell->slots * slot, note_offset = input_offset + padded(shape.inputs);
    Size stride = staggered(state + note_offset + divide_up(sizeof(Note), sizeof(float)));
    return (Layout){slot, shape.cell->gates * slot, state, input_offset, note_offset, stride};
}

INLINE Note *note_of(Layout layout, float *record) { return (Note *)(record + layout.note_offset); }
INLINE Size chunk_steps(Size rows) { return larger(1, CHUNK_RECORDS / rows); }

INLINE double scan_work(LayerShape shape, Size steps, Size rows) {
    return (double)steps * rows * shape.cell->gates * shape.hidden * (shape.inputs + shape.hidden);
}

/* Whether training rounds the factors of a layer's products. A small layer would gain too little speed. */
INLINE bool rounds_products(LayerShape shape, Size rows) { return shape.hidden >= 128 && rows >= 16 && has_amx(); }

/* As few blocks as keep the threads busy, for each block reads all of the weights at each step. */
INLINE Size block_count(Size rows, int threads) {
    return smaller(rows, round_up(divide_up(rows, BLOCK_ROWS), threads));
}

/* A layer's weights, with each gate padded to a slot. Forward the gates run across, and backward they run down. */
typedef struct {
    Packed input_weight, hidden_weight;
    float *bias, *extra, *input_halves, *hidden_halves;
} PackedLayer;

/* What a cell's functions get: one step of one block. */
struct Step {
    Size rows;
    Layout layout;
    float *records;
    float *state; /* [rows, h then c]. Forward, it takes the new state. Backward, its gradient becomes the old one's. */
    Packed hidden_weight;
    const float *extra;
    float *extra_gradients; /* one for each row */
    Size extra_stride;
    bool last_column_first;
};
