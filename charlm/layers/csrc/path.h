/* Compiles every kernel for one instruction set. The including file defines PATH, PATH_NAME, LANES, TILE_ROWS and,
unless the compiler's default will do, TARGET. */
#include <float.h>
#include <math.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "counts.h"
#include "kernels.h"
#include "pool.h"
#include "threads.h"

#define PRAGMA_TEXT(text) _Pragma(#text)
#define PRAGMA(text) PRAGMA_TEXT(text)

#if defined(TARGET) && defined(__clang__)
PRAGMA(clang attribute push(__attribute__((target(TARGET))), apply_to = function))
#elif defined(TARGET)
PRAGMA(GCC target(TARGET))
#endif

#include "bags.h"
#include "cells.h"
#include "counts_lookup.h"
#include "linear.h"
#include "scan_backward.h"
#include "scan_forward.h"
#include "softmax.h"
#include "update.h"

#if defined(TARGET) && defined(__clang__)
#pragma clang attribute pop
#endif

const Path PATH = {
    .name = PATH_NAME, .cells = cells, .pack_layer = pack_layer, .scan_forward = scan_forward,
    .pack_linear = pack_linear, .linear_forward = linear_forward, .log_softmax = log_softmax, .draw = draw,
    .look_up = look_up,
#ifndef __wasm__ /* an export does not train */
    .scan_backward = scan_backward, .linear_backward = linear_backward, .sum_of_squares = sum_of_squares,
    .adamw = adamw, .sum_bags = sum_bags, .adagrad = adagrad, .layer_norm = layer_norm, .cross_entropy = cross_entropy,
    .has_amx = has_amx,
#endif
};
