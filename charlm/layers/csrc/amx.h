/* Products in bfloat16 with float32 sums, on Intel's matrix unit (AMX). Only the training of a wide layer uses them. */
#pragma once

#include "packing.h"

#if LANES == 16 && defined(__linux__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#define AMX __attribute__((target(TARGET ",avx512bw,avx512bf16,amx-tile,amx-bf16")))
/* GCC does not know that loading or storing a tile touches memory. */
#define FENCE() __asm__ volatile("" : : : "memory")

/* A tile has 16 rows of 16 sums, or of 16 pairs that are neighbours in depth. A product keeps two by two of sums. */
enum { SQUARE = 2 * LANES, AMX_DEPTH = 512 };

static bool has_amx(void) {
    enum { BF16_TILES = 1 << 22, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    static _Atomic int answer; /* 1 or -1, once asked */
    unsigned unused, flags = 0;
    if (answer) return answer > 0;
    __get_cpuid_count(7, 0, &unused, &unused, &unused, &flags);
    answer = flags & BF16_TILES && !syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) ? 1 : -1;
    return answer > 0;
}

AMX INLINE Vector side_by_side(Vector first, Vector second) { return (Vector)_mm512_cvtne2ps_pbh(second, first); }

AMX INLINE Vector interleaved(Vector first, Vector second) {
    const Bits lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, order = lanes | (lanes + LANES) << 16;
    return (Vector)_mm512_permutexvar_epi16((__m512i)order, (__m512i)side_by_side(first, second));
}

/* The matrix in pairs, at `memory`, which may be its own. One whose depth does not suit the tiles stays as it is. */
AMX static Packed in_bfloat16(Packed matrix, float *memory) {
    if (!matrix.depth || matrix.depth % LANES) return matrix;
    for (Size panel = 0; matrix.panels + panel < packed_end(matrix); panel += matrix.stride) {
        const float *from = matrix.panels + panel;
        for (Size at = 0; at < matrix.depth * LANES; at += 2 * LANES)
            store(memory + panel + at / 2, interleaved(load(from + at), load(from + at + LANES)));
        /* The last tile may hang over by half. */
        memset(memory + panel + matrix.depth * LANES / 2, 0, LANES / 2 * sizeof(Vector));
    }
    return (Packed){memory, matrix.depth, matrix.columns, matrix.stride, .paired = true};
}

/* One tile of the left-hand side, with zeros past its last row and past its depth. */
AMX INLINE void fill_tile(Vector tile[LANES], const Product *p, Size row, Size at) {
    Size rows = p->rows - row, depth = p->right.depth - at, stride = p->left_stride;
    if (!p->left_transposed) {
        const float *from = p->left + row * stride + at;
        for (int i = 0; i < LANES; i++, from += stride)
            tile[i] = i < rows ? side_by_side(load(from), depth > LANES ? load(from + LANES) : splat(0)) : splat(0);
        return;
    }
    const float *from = p->left + at * stride + row;
    Vector square[LANES];
    UNROLLED for (int i = 0; i < LANES; i++, from += 2 * stride)
        square[i] = rows > 0 && 2 * i < depth ? interleaved(load(from), load(from + stride)) : splat(0);
    transpose(square);
    UNROLLED for (int i = 0; i < LANES; i++) tile[i] = square[i];
}

/* Rows of a transposed left-hand side must be readable up to a whole vector. */
AMX static void multiply_on_amx(const Product *p) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    _Alignas(64) Vector left[AMX_DEPTH / SQUARE][2][LANES], sums[SQUARE][2];
    _tile_loadconfig(&shapes);
    for (Size first = 0; first < p->right.depth; first += AMX_DEPTH) {
        Size steps = divide_up(smaller(AMX_DEPTH, p->right.depth - first), SQUARE);
        const float *base = first ? p->out : p->base;
        Size base_stride = first ? p->out_stride : p->base_stride;
        for (Size row = 0; row < p->rows; row += SQUARE) {
            Size rows = smaller(SQUARE, p->rows - row);
            for (Size tile = 0; tile < 2 * steps; tile++)
                fill_tile(left[tile / 2][tile % 2], p, row + tile % 2 * LANES, first + tile / 2 * SQUARE);
            for (Size column = 0; column < p->right.columns; column += SQUARE) {
                Size columns = p->right.columns - column, beside = columns > LANES ? p->right.stride : 0;
                const float *right = some_rows(some_columns(p->right, column, 0), first, 0).panels;
                FENCE();
                _tile_zero(0); _tile_zero(1); _tile_zero(2); _tile_zero(3);
                for (Size step = 0; step < steps; step++, right += LANES * LANES) {
                    _tile_loadd(4, left[step][0], sizeof(Vector));
                    _tile_stream_loadd(6, right, sizeof(Vector));
                    _tile_dpbf16ps(0, 4, 6);
                    _tile_stream_loadd(7, right + beside, sizeof(Vector));
                    _tile_dpbf16ps(1, 4, 7);
                    if (rows <= LANES) continue;
                    _tile_loadd(5, left[step][1], sizeof(Vector));
                    _tile_dpbf16ps(2, 5, 6);
                    _tile_dpbf16ps(3, 5, 7);
                }
                _tile_stored(0, &sums[0][0], sizeof *sums);
                _tile_stored(1, &sums[0][1], sizeof *sums);
                _tile_stored(2, &sums[LANES][0], sizeof *sums);
                _tile_stored(3, &sums[LANES][1], sizeof *sums);
                FENCE();
                for (Size i = 0; i < rows; i++)
                    for (Size at = 0; at < smaller(SQUARE, columns); at += LANES) {
                        Vector sum = sums[i][at / LANES];
                        if (base) sum += load_up_to(base + (row + i) * base_stride + column + at, columns - at, 0);
                        store_up_to(p->out + (row + i) * p->out_stride + column + at, columns - at, sum);
                    }
            }
        }
    }
    _tile_release();
}

#else
INLINE bool has_amx(void) { return false; }
INLINE Packed in_bfloat16(Packed matrix, float *memory) { return matrix; }
INLINE void multiply_on_amx(const Product *p) {}
#endif
