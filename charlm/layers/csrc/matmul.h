/* The matrix product. Each output is summed in order of depth, so it is the same whatever tile it falls in. */
#pragma once

#include "amx.h"

enum {
    TILE_VECTORS = 3,
    WIDE_VECTORS = 6, /* one or two rows need more columns to keep the multipliers busy */
    BLOCK_ROWS = 64,
    GRADIENT_DEPTH = 256,
};

/* The part of a product that fits in registers, and memory to fetch meanwhile for a later one. */
typedef struct {
    Size row, column;
    uintptr_t prefetch, prefetch_step;
} Tile;

static __attribute__((noinline)) void finish_edge(const Product *p, Tile tile, const Vector *sums, int rows,
                                                  int vectors) {
    for (Size row = tile.row; row < tile.row + rows; row++)
        for (Size column = tile.column; column < tile.column + vectors * LANES; column += LANES) {
            Size count = p->right.columns - column;
            Vector sum = *sums++;
            if (p->base) sum += load_up_to(p->base + row * p->base_stride + column, count, 0);
            store_up_to(p->out + row * p->out_stride + column, count, sum);
        }
}

INLINE void multiply_tile(const Product *p, const Tile *tile, const int rows, const int vectors,
                          const bool transposed, const bool halved) {
    const Size row_step = transposed ? 1 : p->left_stride, depth_step = transposed ? p->left_stride : 1;
    const Size panel_stride = p->right.stride, out_stride = p->out_stride, base_stride = p->base_stride;
    const float *left = p->left + tile->row * row_step;
    const float *right = some_columns(p->right, tile->column, 0).panels, *end = right + p->right.depth * LANES;
    const uint16_t *halves = some_columns(p->right, tile->column, 0).halves;
    float *out = p->out + tile->row * out_stride + tile->column;
    uintptr_t prefetch = tile->prefetch, prefetch_step = tile->prefetch_step;

    Vector sums[TILE_ROWS][WIDE_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[row][v] = splat(0);
            __builtin_prefetch(out + row * out_stride + v * LANES, 1, 2);
        }
    for (; right < end; right += LANES, left += depth_step, prefetch += prefetch_step) {
        Vector weights[WIDE_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++)
            weights[v] = halved ? widen(*(const Halves *)(halves + v * panel_stride)) : load(right + v * panel_stride);
        if (halved) halves += LANES;
        if (rows == TILE_ROWS) __builtin_prefetch((const void *)prefetch, 0, 2);
        UNROLLED for (int row = 0; row < rows; row++) {
            Vector factor = splat(left[row * row_step]);
            UNROLLED for (int v = 0; v < vectors; v++) sums[row][v] += factor * weights[v];
        }
    }

    if (tile->column + vectors * LANES > p->right.columns) {
        Vector edge[TILE_ROWS * WIDE_VECTORS];
        UNROLLED for (int row = 0; row < rows; row++)
            UNROLLED for (int v = 0; v < vectors; v++) edge[row * vectors + v] = sums[row][v];
        finish_edge(p, *tile, edge, rows, vectors);
        return;
    }
    if (p->base) {
        const float *base = p->base + tile->row * base_stride + tile->column;
        UNROLLED for (int row = 0; row < rows; row++)
            UNROLLED for (int v = 0; v < vectors; v++) sums[row][v] += load(base + row * base_stride + v * LANES);
    }
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int v = 0; v < vectors; v++) store(out + row * out_stride + v * LANES, sums[row][v]);
}

/* Each size of tile is compiled by itself, so that its sums stay in registers. */
#define TILE(ROWS, VECTORS)                                                                        \
    case ROWS * 8 + VECTORS:                                                                       \
        if (p->left_transposed) multiply_tile(p, tile, ROWS, VECTORS, true, false);                \
        else if (ROWS == 1 && p->right.halves) multiply_tile(p, tile, ROWS, VECTORS, false, true); \
        else multiply_tile(p, tile, ROWS, VECTORS, false, false);                                  \
        break;
#define TILES(ROWS) TILE(ROWS, 1) TILE(ROWS, 2) TILE(ROWS, 3)
#define WIDE_TILES(ROWS) TILES(ROWS) TILE(ROWS, 4) TILE(ROWS, 5) TILE(ROWS, 6)

static __attribute__((noinline)) void multiply_any_tile(const Product *p, const Tile *tile, Size rows, Size vectors) {
    switch (rows * 8 + vectors) {
        WIDE_TILES(1) WIDE_TILES(2) TILES(3) TILES(4)
#if TILE_ROWS == 8
        TILES(5) TILES(6) TILES(7) TILES(8)
#endif
    }
}

/* Each strip of columns meets all of these rows while it is in the cache. */
static void multiply_block(const Product *p, Size first_row, Size rows) {
    Size vectors = divide_up(p->right.columns, LANES), tiles = divide_up(rows, TILE_ROWS);
    Size strips = divide_up(vectors, rows <= 2 ? WIDE_VECTORS : TILE_VECTORS);
    Size least = vectors / strips, wider_strips = vectors % strips;
    Size prefetch_step = smaller(64, divide_up(TILE_VECTORS * sizeof(Vector), tiles));
    for (Size turn = 0; turn < strips; turn++) {
        Size strip = p->last_column_first ? strips - 1 - turn : turn;
        Size first = strip * least + smaller(strip, wider_strips), width = least + (strip < wider_strips);
        Size next = p->last_column_first ? larger(0, first - TILE_VECTORS) : turn + 1 < strips ? first + width : 0;
        Tile tile = {first_row, first * LANES, (uintptr_t)(p->right.panels + next * p->right.stride), prefetch_step};
        if (p->left_transposed) {
            tile.prefetch = (uintptr_t)(p->left + first_row + rows);
            tile.prefetch_step = turn ? 0 : p->left_stride * sizeof(float);
        }
        for (; tile.row < first_row + rows; tile.row += TILE_ROWS) {
            multiply_any_tile(p, &tile, smaller(TILE_ROWS, first_row + rows - tile.row), width);
            if (!p->left_transposed) tile.prefetch += prefetch_step * p->right.depth;
        }
    }
}

static void multiply(Product p) {
    if (p.right.paired) {
        multiply_on_amx(&p);
        return;
    }
    Size block_rows = p.left_transposed ? LINE_FLOATS : BLOCK_ROWS;
    for (Size row = 0; p.right.columns && row < p.rows; row += block_rows)
        multiply_block(&p, row, smaller(block_rows, p.rows - row));
}

/* gradient[units, operands.columns] gets, or is added, deltas[operands.depth, units] transposed times operands. */
static void weight_gradient(float *gradient, bool add, const float *deltas, Size stride, Size units, Packed operands) {
    multiply((Product){.rows = units, .out = gradient, .out_stride = operands.columns, .left = deltas,
                       .left_stride = stride, .left_transposed = true, .right = operands,
                       .base = add ? gradient : NULL, .base_stride = operands.columns});
}

/* gradient[units] gets, or is added, the sum of the rows of deltas[rows, units]. */
static void bias_gradient(float *gradient, bool add, const float *deltas, Size stride, Size units, Size rows) {
    for (Size unit = 0; unit < units; unit += LANES) {
        Vector sum = add ? load_up_to(gradient + unit, units - unit, 0) : splat(0);
        for (Size row = 0; row < rows; row++) sum += load_up_to(deltas + row * stride + unit, units - unit, 0);
        store_up_to(gradient + unit, units - unit, sum);
    }
}
