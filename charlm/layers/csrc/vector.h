/* Vectors of LANES floats, and the functions of them that the kernels need. NaN passes through each. */
#pragma once

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Mask __attribute__((vector_size(4 * LANES), aligned(4)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES), aligned(4)));

enum { LINE_FLOATS = 16 }; /* in a cache line */

INLINE Size padded(Size count) { return round_up(count, LANES); }
INLINE Vector load(const float *from) { return *(const Vector *)from; }
INLINE void store(float *to, Vector value) { *(Vector *)to = value; }
INLINE Vector splat(float value) { return value - (Vector){0}; }
INLINE Vector choose(Mask mask, Vector yes, Vector no) { return (Vector)((mask & (Mask)yes) | (~mask & (Mask)no)); }

/* Load at most `count` floats, and put `filler` in the other lanes. */
INLINE Vector load_up_to(const float *from, Size count, float filler) {
    if (count >= LANES) return load(from);
    float lanes[LANES];
    for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane < count ? from[lane] : filler;
    return load(lanes);
}

INLINE void store_up_to(float *to, Size count, Vector value) {
    if (count >= LANES) {
        store(to, value);
        return;
    }
    float lanes[LANES];
    store(lanes, value);
    for (int lane = 0; lane < LANES; lane++)
        if (lane < count) to[lane] = lanes[lane];
}

/* Copy `parts` runs of `count` floats, and pad each with zeros to whole vectors. */
INLINE void copy_padding(float *to, const float *from, Size parts, Size count) {
    for (Size part = 0; part < parts; part++, to += padded(count), from += count)
        for (Size at = 0; at < count; at += LANES) store(to + at, load_up_to(from + at, count - at, 0));
}

INLINE void copy_unpadding(float *to, const float *from, Size parts, Size count) {
    for (Size part = 0; part < parts; part++, to += count, from += padded(count))
        for (Size at = 0; at < count; at += LANES) store_up_to(to + at, count - at, load(from + at));
}

/* Add `count` floats to a padded run. */
INLINE void add_padding(float *to, const float *from, Size count) {
    for (Size at = 0; at < count; at += LANES) store(to + at, load(to + at) + load_up_to(from + at, count - at, 0));
}

#if LANES == 4
#define ZIP_LANES(a, b) a, b, a + 1, b + 1
#elif LANES == 8
#define ZIP_LANES(a, b) a, b, a + 1, b + 1, a + 2, b + 2, a + 3, b + 3
#else
#define ZIP_LANES(a, b) \
    a, b, a + 1, b + 1, a + 2, b + 2, a + 3, b + 3, a + 4, b + 4, a + 5, b + 5, a + 6, b + 6, a + 7, b + 7
#endif

/* Interleave half of x with half of y, from lane `first`. */
#ifdef __clang__
#define ZIP(x, y, first) __builtin_shufflevector(x, y, ZIP_LANES(first, first + LANES))
#else
#define ZIP(x, y, first) __builtin_shuffle(x, y, (Mask){ZIP_LANES(first, first + LANES)})
#endif

INLINE void transpose(Vector square[LANES]) {
    UNROLLED for (int span = 1; span < LANES; span *= 2) {
        Vector zipped[LANES];
        UNROLLED for (int row = 0; row < LANES / 2; row++) {
            zipped[2 * row] = ZIP(square[row], square[row + LANES / 2], 0);
            zipped[2 * row + 1] = ZIP(square[row], square[row + LANES / 2], LANES / 2);
        }
        UNROLLED for (int row = 0; row < LANES; row++) square[row] = zipped[row];
    }
}

INLINE float sum_lanes(Vector x) {
    UNROLLED for (int span = 1; span < LANES; span *= 2) x = ZIP(x, x, 0) + ZIP(x, x, LANES / 2);
    return x[0];
}

INLINE float largest_lane(Vector x) {
    UNROLLED for (int span = 1; span < LANES; span *= 2) {
        Vector low = ZIP(x, x, 0), high = ZIP(x, x, LANES / 2);
        x = choose(low > high, low, high);
    }
    return x[0];
}

INLINE Vector vector_sqrt(Vector x) {
#if LANES == 16
    return (Vector)_mm512_sqrt_ps((__m512)x);
#elif LANES == 8
    return (Vector)_mm256_sqrt_ps((__m256)x);
#elif defined(__x86_64__)
    return (Vector)_mm_sqrt_ps((__m128)x);
#elif defined(__aarch64__)
    return (Vector)vsqrtq_f32((float32x4_t)x);
#else
    return (Vector){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
#endif
}

/* Half precision, where the processor converts it in one instruction. Elsewhere no number seems to fit in it. */
typedef uint16_t Halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
#if LANES == 16
INLINE Vector widen(Halves x) { return (Vector)_mm512_cvtph_ps((__m256i)x); }
INLINE Halves narrow(Vector x) { return (Halves)_mm512_cvtps_ph((__m512)x, 0); }
#elif LANES == 8
INLINE Vector widen(Halves x) { return (Vector)_mm256_cvtph_ps((__m128i)x); }
INLINE Halves narrow(Vector x) { return (Halves)_mm256_cvtps_ph((__m256)x, 0); }
#elif defined(__aarch64__)
INLINE Vector widen(Halves x) { return (Vector)vcvt_f32_f16((float16x4_t)x); }
INLINE Halves narrow(Vector x) { return (Halves)vcvt_f16_f32((float32x4_t)x); }
#else
INLINE Vector widen(Halves x) { return splat(NAN); }
INLINE Halves narrow(Vector x) { return (Halves){0}; }
#endif

INLINE Vector clamp(Vector x, float limit) {
    x = choose(x > limit, splat(limit), x);
    return choose(x < -limit, splat(-limit), x);
}

/* exp(x) = scale * (1 + rest) for |x| <= 88, where scale is a power of two. At -88 it is exactly zero. */
INLINE Vector exp_rest(Vector x, Vector *scale) {
    const float rounder = 0x1.8p23f + 127; /* adding it leaves the biased exponent in the low bits */
    Vector shifted = x * 1.44269504f + rounder, power = shifted - rounder;
    *scale = (Vector)((Bits)shifted << 23);
    Vector r = x - power * 0.693359375f + power * 2.12194440e-4f; /* ln 2 in two parts, the first exact */
    Vector series = 0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720))));
    return r + r * r * series;
}

INLINE Vector vector_exp(Vector x) {
    Vector scale, rest = exp_rest(clamp(x, 88), &scale);
    return scale * rest + scale;
}

/* For finite x of at least 1. With x = 2^power * m and m near 1, ln m = 2 atanh((m - 1) / (m + 1)). */
INLINE Vector vector_log(Vector x) {
    Mask power = ((Mask)x - 0x3f3504f3) >> 23; /* those are the bits of the square root of one half */
    Vector m = (Vector)((Mask)x - (power << 23)), s = (m - 1) / (m + 1), z = s * s;
    Vector series = 2 + z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9))));
    return __builtin_convertvector(power, Vector) * 0.693147181f + s * series;
}

INLINE Vector vector_sigmoid(Vector x) { return 1 / (1 + vector_exp(-x)); }

/* Through exp(2x) - 1, which keeps its precision near zero. */
INLINE Vector vector_tanh(Vector x) {
    Vector scale, rest = exp_rest(clamp(x + x, 20), &scale);
    Vector grown = scale * rest + (scale - 1);
    return grown / (grown + 2);
}
