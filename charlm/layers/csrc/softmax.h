/* From logits to log-probabilities, to a loss, or to a drawn index. */
#pragma once

#include "packing.h"

enum {
    SUM_RUN = 256,     /* floats summed in single precision before the sum goes into a double */
    SOFTMAX_WORK = 32, /* a logit takes about as long as this many multiply-adds */
};

/* The largest value that is not NaN. */
static float peak_of(const float *logits, Size count) {
    Vector peaks = splat(-INFINITY);
    for (Size at = 0; at < count; at += LANES) {
        Vector x = load_up_to(logits + at, count - at, -INFINITY);
        peaks = choose(x > peaks, x, peaks);
    }
    return largest_lane(peaks);
}

INLINE Vector weights_of(const float *logits, Size count, float peak, float scale) {
    return vector_exp((load_up_to(logits, count, -INFINITY) - peak) * scale);
}

/* The total of exp((logit - peak) * scale). */
static double total_weight(const float *logits, Size count, float peak, float scale) {
    double total = 0;
    for (Size first = 0; first < count; first += SUM_RUN) {
        Vector sum = splat(0);
        for (Size at = first; at < smaller(count, first + SUM_RUN); at += LANES)
            sum += weights_of(logits + at, count - at, peak, scale);
        total += sum_lanes(sum);
    }
    return total;
}

typedef struct {
    float *logits;
    Size rows, columns, shares;
} SoftmaxJob;

static void log_softmax_share(const void *argument, Size share, int worker) {
    const SoftmaxJob *job = argument;
    Range rows = share_of(job->rows, 1, share, job->shares);
    for (Size row = rows.first, count = job->columns; row < rows.first + rows.count; row++) {
        float *logits = job->logits + row * count;
        float peak = peak_of(logits, count), log_total = logf((float)total_weight(logits, count, peak, 1));
        for (Size at = 0; at < count; at += LANES)
            store_up_to(logits + at, count - at, load_up_to(logits + at, count - at, 0) - peak - log_total);
    }
}

static void log_softmax(float *logits, Size rows, Size columns, int threads) {
    threads = threads_worth_using((double)rows * columns * SOFTMAX_WORK, threads);
    SoftmaxJob job = {logits, rows, columns, smaller(rows, threads)};
    run_tasks(log_softmax_share, &job, job.shares, threads);
}

typedef struct {
    CrossEntropy loss;
    Size shares;
    float scale, *losses;
} CrossEntropyJob;

/* Write one row's gradient, which may take the logits' place, and give its loss. */
static float row_cross_entropy(const CrossEntropyJob *job, const float *logits, Size target, float *gradient) {
    Size count = job->loss.columns;
    float peak = peak_of(logits, count), smoothing = job->loss.smoothing;
    Vector gaps = splat(0);
    for (Size at = 0; smoothing && at < count; at += LANES) gaps += peak - load_up_to(logits + at, count - at, peak);
    float below_peak = (1 - smoothing) * (peak - logits[target]) + smoothing * sum_lanes(gaps) / count;

    double total = 0;
    for (Size first = 0; first < count; first += SUM_RUN) {
        Vector sum = splat(0);
        for (Size at = first; at < smaller(count, first + SUM_RUN); at += LANES) {
            Vector weights = weights_of(logits + at, count - at, peak, 1);
            store_up_to(gradient + at, count - at, weights);
            sum += weights;
        }
        total += sum_lanes(sum);
    }
    float factor = (float)(job->scale / total), spread = job->scale * smoothing / count;
    for (Size at = 0; at < count; at += LANES)
        store_up_to(gradient + at, count - at, load_up_to(gradient + at, count - at, 0) * factor - spread);
    gradient[target] -= job->scale * (1 - smoothing);
    return logf((float)total) + below_peak;
}

static void cross_entropy_share(const void *argument, Size share, int worker) {
    const CrossEntropyJob *job = argument;
    CrossEntropy loss = job->loss;
    Range rows = share_of(loss.rows, 1, share, job->shares);
    for (Size row = rows.first; row < rows.first + rows.count; row++) {
        float *gradient = loss.gradient + row * loss.columns;
        if (loss.targets[row] < 0) memset(gradient, 0, loss.columns * sizeof(float));
        else job->losses[row] = row_cross_entropy(job, loss.logits + row * loss.columns, loss.targets[row], gradient);
    }
}

static bool cross_entropy(CrossEntropy loss, double *mean, int threads) {
    Size counted = 0;
    for (Size row = 0; row < loss.rows; row++) counted += loss.targets[row] >= 0;
    threads = threads_worth_using((double)loss.rows * loss.columns * SOFTMAX_WORK, threads);
    CrossEntropyJob job = {loss, threads, 1.0f / counted, acquire(loss.rows)};
    if (!job.losses) return false;
    run_tasks(cross_entropy_share, &job, job.shares, threads);
    double total = 0;
    for (Size row = 0; row < loss.rows; row++) total += loss.targets[row] < 0 ? 0 : job.losses[row];
    *mean = total / counted;
    release(job.losses);
    return true;
}

typedef struct {
    const float *logits;
    Size count;
    double temperature, uniform;
    Size *drawn;
} DrawJob;

static void draw_task(const void *argument, Size task, int worker) {
    const DrawJob *job = argument;
    const float *logits = job->logits;
    Size count = job->count;
    float peak = peak_of(logits, count), scale = (float)fmin(fmax(1 / job->temperature, FLT_MIN), FLT_MAX);
    double total = total_weight(logits, count, peak, scale);
    if (!(total > 0)) return; /* NaN, also from an infinite peak, or no logits */
    if (job->temperature == 0) {
        for (*job->drawn = 0; logits[*job->drawn] < peak;) ++*job->drawn;
        return;
    }

    /* Find the run, then the entry. If rounding carries the target past the end, take the last possible one. */
    double target = job->uniform * total, passed = 0, before_run = 0;
    Size run = 0;
    for (Size first = 0; first < count && passed <= target; first += SUM_RUN) {
        double weight = total_weight(logits + first, smaller(SUM_RUN, count - first), peak, scale);
        if (weight > 0) run = first, before_run = passed;
        passed += weight;
    }
    passed = before_run;
    for (Size at = run; at < smaller(count, run + SUM_RUN); at += LANES) {
        Vector weights = weights_of(logits + at, count - at, peak, scale);
        for (int lane = 0; lane < LANES; lane++) {
            if (weights[lane] > 0) *job->drawn = at + lane;
            if ((passed += weights[lane]) > target) return;
        }
    }
}

static Size draw(const float *logits, Size count, double temperature, double uniform) {
    Size drawn = -1;
    run_tasks(draw_task, &(DrawJob){logits, count, fabs(temperature), uniform, &drawn}, 1, 1);
    return drawn;
}
