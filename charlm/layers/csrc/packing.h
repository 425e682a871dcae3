/* The right-hand side of a product, laid out in panels: one vector of columns, all the way down, then the next. */
#pragma once

#include "vector.h"

typedef struct {
    float *panels;
    Size depth, columns;
    Size stride; /* from one panel to the next */
    const uint16_t *halves; /* the same numbers in the same places, or NULL */
    bool paired;            /* see amx.h: each panel's first half holds two rows of bfloat16 in the place of one */
} Packed;

/* out = left * right + base. A base with no stride is one row for all; without a base nothing is added. */
typedef struct {
    Size rows;
    float *out;
    const float *left, *base;
    Size out_stride, left_stride, base_stride;
    Packed right;
    bool left_transposed;
    bool last_column_first; /* alternate this, and weights that overflow a cache still mostly hit it */
} Product;

enum { PACKING_WORK = 16 }; /* packing a float takes about as long as this many multiply-adds */

/* An odd number of cache lines, so that things this far apart do not compete for one cache set. */
INLINE Size staggered(Size floats) { return (divide_up(floats, LINE_FLOATS) | 1) * LINE_FLOATS; }

INLINE Packed packed_at(const float *memory, Size depth, Size columns) {
    return (Packed){(float *)memory, depth, columns, staggered(depth * LANES)};
}

INLINE Size packed_floats(Size depth, Size columns) { return divide_up(columns, LANES) * staggered(depth * LANES); }
INLINE float *packed_end(Packed matrix) { return matrix.panels + packed_floats(matrix.depth, matrix.columns); }

INLINE Packed part_of(Packed matrix, Size offset, Size depth, Size columns) {
    const uint16_t *halves = matrix.halves ? matrix.halves + offset : NULL;
    return (Packed){matrix.panels + offset, depth, columns, matrix.stride, halves, matrix.paired};
}

/* `first` must be a multiple of LANES. */
INLINE Packed some_columns(Packed matrix, Size first, Size count) {
    return part_of(matrix, first / LANES * matrix.stride, matrix.depth, count);
}

INLINE Packed some_rows(Packed matrix, Size first, Size count) {
    return part_of(matrix, first * LANES >> matrix.paired, count, matrix.columns);
}

/* With one row, a product waits for its weights to arrive. A model file's weights fit in half precision, so a copy in
halves gives the same bits sooner. The copy's first line tells whether it is exact. */
INLINE Size halves_floats(Size floats) { return LINE_FLOATS + staggered(floats / 2); }

INLINE Packed with_halves(Packed matrix, const float *copy) {
    if (*copy) matrix.halves = (const uint16_t *)(copy + LINE_FLOATS);
    return matrix;
}

static void store_halves(Packed matrix, float *copy) {
    uint16_t *halves = (uint16_t *)(copy + LINE_FLOATS);
    *copy = false;
    for (Size panel = 0; matrix.panels + panel < packed_end(matrix); panel += matrix.stride) {
        Vector errors = splat(0);
        for (Size at = panel; at < panel + matrix.depth * LANES; at += LANES) {
            Vector weights = load(matrix.panels + at);
            *(Halves *)(halves + at) = narrow(weights);
            errors = choose(widen(*(Halves *)(halves + at)) == weights, errors, splat(1));
        }
        if (sum_lanes(errors)) return;
    }
    *copy = true;
}

/* Fill from [rows, columns], with zeros below it and to its right. */
static void pack(Packed to, const float *from, Size from_stride, Size rows) {
    for (Size row = 0; row < to.depth; row++) {
        float *place = to.panels + row * LANES;
        for (Size column = 0; column < to.columns; column += LANES, place += to.stride)
            store(place, row < rows ? load_up_to(from + row * from_stride + column, to.columns - column, 0) : splat(0));
    }
}

/* Fill from a contiguous [columns, depth]. */
static void pack_transposed(Packed to, const float *from) {
    for (Size column = 0; column < to.columns; column += LANES, from += LANES * to.depth) {
        float *panel = some_columns(to, column, LANES).panels;
        Size width = smaller(LANES, to.columns - column), row = 0;
        for (; width == LANES && row + LANES <= to.depth; row += LANES) {
            Vector square[LANES];
            UNROLLED for (int lane = 0; lane < LANES; lane++) square[lane] = load(from + lane * to.depth + row);
            transpose(square);
            UNROLLED for (int lane = 0; lane < LANES; lane++) store(panel + (row + lane) * LANES, square[lane]);
        }
        for (; row < to.depth; row++)
            for (int lane = 0; lane < LANES; lane++)
                panel[row * LANES + lane] = lane < width ? from[lane * to.depth + row] : 0;
    }
}

typedef struct {
    Size first, count;
} Range;

/* One of `shares` near-equal parts of `count`, cut at multiples of `unit`. */
INLINE Range share_of(Size count, Size unit, Size share, Size shares) {
    Size units = divide_up(count, unit), first = smaller(count, units * share / shares * unit);
    return (Range){first, smaller(count, units * (share + 1) / shares * unit) - first};
}
