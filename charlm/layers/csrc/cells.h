/* One step of each cell, forward and backward, by the equations in cells.py. */
#pragma once

#include "records.h"

/* Run the body for each vector of hidden units in each row. The macros below name that vector in each array. */
#define EACH_UNIT(step)                                                                                  \
    for (Size row = 0, slot = (step)->layout.slot; row < (step)->rows; row++)                            \
        for (float *record = (step)->records + row * (step)->layout.stride, *first = record,             \
                   *state = (step)->state + row * (step)->layout.state;                                  \
             record < first + slot; record += LANES, state += LANES)
#define SLOT(index) (*(Vector *)(record + (index) * slot))
#define STATE_H (*(Vector *)state)
#define STATE_C (*(Vector *)(state + slot))
#define EXTRA(index) load(step->extra + (index) * slot + (record - first))
#define EXTRA_GRADIENT(index) \
    (*(Vector *)(step->extra_gradients + row * step->extra_stride + (index) * slot + (record - first)))

/* The product of slot `operand` with the hidden weights of some gates, added to those gates' slots. */
INLINE Product hidden_product(const Step *step, int operand, int first_gate, int gates) {
    Size slot = step->layout.slot, stride = step->layout.stride;
    float *out = step->records + first_gate * slot;
    return (Product){.rows = step->rows, .out = out, .out_stride = stride, .base = out, .base_stride = stride,
                     .left = step->records + operand * slot, .left_stride = stride,
                     .right = some_columns(step->hidden_weight, first_gate * slot, gates * slot),
                     .last_column_first = step->last_column_first};
}

/* The gradients in the slots from `first_delta`, taken back through some gates' hidden weights and added to h's. */
INLINE Product hidden_gradient(const Step *step, int first_delta, int first_gate, int gates) {
    Size slot = step->layout.slot, stride = step->layout.state;
    return (Product){.rows = step->rows, .out = step->state, .out_stride = stride, .base = step->state,
                     .base_stride = stride, .left = step->records + first_delta * slot,
                     .left_stride = step->layout.stride,
                     .right = some_rows(step->hidden_weight, first_gate * slot, gates * slot),
                     .last_column_first = step->last_column_first};
}

INLINE Vector sigmoid_slope(Vector y) { return y * (1 - y); }
INLINE Vector tanh_slope(Vector y) { return 1 - y * y; }

/* The slots of gru and gru-original. The fourth holds Uh + b in one, and r * h in the other. */
enum { RESET, UPDATE, CANDIDATE, HIDDEN_CANDIDATE, RESET_H = HIDDEN_CANDIDATE };

static void gru_forward(const Step *step) {
    Product gates = hidden_product(step, OLD_H, RESET, 2), candidate = hidden_product(step, OLD_H, CANDIDATE, 1);
    candidate.out = step->records + HIDDEN_CANDIDATE * step->layout.slot;
    candidate.base = step->extra;
    candidate.base_stride = 0;
    multiply(step->last_column_first ? candidate : gates);
    multiply(step->last_column_first ? gates : candidate);
    /* Two short loops overlap their iterations better than one long chain of dependent steps. */
    EACH_UNIT(step) {
        SLOT(RESET) = vector_sigmoid(SLOT(RESET));
        SLOT(UPDATE) = vector_sigmoid(SLOT(UPDATE));
    }
    EACH_UNIT(step) {
        Vector z = SLOT(UPDATE), n = vector_tanh(SLOT(CANDIDATE) + SLOT(RESET) * SLOT(HIDDEN_CANDIDATE));
        SLOT(CANDIDATE) = n;
        STATE_H = (1 - z) * n + z * SLOT(OLD_H);
    }
}

static void gru_backward(const Step *step) {
    EACH_UNIT(step) {
        Vector r = SLOT(RESET), z = SLOT(UPDATE), n = SLOT(CANDIDATE), dh = STATE_H;
        Vector dn = dh * (1 - z) * tanh_slope(n);
        SLOT(RESET) = dn * sigmoid_slope(r) * SLOT(HIDDEN_CANDIDATE);
        SLOT(UPDATE) = dh * sigmoid_slope(z) * (SLOT(OLD_H) - n);
        SLOT(CANDIDATE) = dn;
        SLOT(HIDDEN_CANDIDATE) = dn * r;
        EXTRA_GRADIENT(0) += dn * r;
        STATE_H = dh * z;
    }
    multiply(hidden_gradient(step, RESET, RESET, 2));
    multiply(hidden_gradient(step, HIDDEN_CANDIDATE, CANDIDATE, 1));
}

/* h' = (1 - z) * h + z * n, with z in slot `update` and n in the next. */
INLINE void blend_forward(const Step *step, int update) {
    EACH_UNIT(step) {
        Vector z = vector_sigmoid(SLOT(update)), n = vector_tanh(SLOT(update + 1));
        SLOT(update) = z;
        SLOT(update + 1) = n;
        STATE_H = (1 - z) * SLOT(OLD_H) + z * n;
    }
}

INLINE void blend_backward(const Step *step, int update) {
    EACH_UNIT(step) {
        Vector z = SLOT(update), n = SLOT(update + 1), dh = STATE_H;
        SLOT(update) = dh * sigmoid_slope(z) * (n - SLOT(OLD_H));
        SLOT(update + 1) = dh * z * tanh_slope(n);
        STATE_H = dh * (1 - z);
    }
}

static void gru_simple_forward(const Step *step) {
    multiply(hidden_product(step, OLD_H, 0, 2));
    blend_forward(step, 0);
}

static void gru_simple_backward(const Step *step) {
    blend_backward(step, 0);
    multiply(hidden_gradient(step, 0, 0, 2));
}

static void gru_original_forward(const Step *step) {
    multiply(hidden_product(step, OLD_H, RESET, 2));
    EACH_UNIT(step) {
        Vector r = vector_sigmoid(SLOT(RESET));
        SLOT(RESET) = r;
        SLOT(RESET_H) = r * SLOT(OLD_H);
    }
    multiply(hidden_product(step, RESET_H, CANDIDATE, 1));
    blend_forward(step, UPDATE);
}

static void gru_original_backward(const Step *step) {
    enum { D_RESET_H = RESET_H + 1 };
    blend_backward(step, UPDATE);
    Product candidate = hidden_gradient(step, CANDIDATE, CANDIDATE, 1);
    candidate.out = step->records + D_RESET_H * step->layout.slot;
    candidate.out_stride = step->layout.stride;
    candidate.base = NULL;
    multiply(candidate);
    EACH_UNIT(step) {
        Vector r = SLOT(RESET);
        SLOT(RESET) = SLOT(D_RESET_H) * sigmoid_slope(r) * SLOT(OLD_H);
        STATE_H += SLOT(D_RESET_H) * r;
    }
    multiply(hidden_gradient(step, RESET, RESET, 2));
}

enum { INPUT, FORGET, CONTENT, OUTPUT };
enum { PEEP_INPUT, PEEP_FORGET, PEEP_OUTPUT };

/* What goes into a gate's sigmoid. */
#define PEEPING(gate, c) ({ Vector sum = SLOT(gate); if (peephole) sum += EXTRA(PEEP_##gate) * c; sum; })

INLINE void any_lstm_forward(const Step *step, const bool peephole) {
    multiply(hidden_product(step, OLD_H, INPUT, 4));
    EACH_UNIT(step) {
        Vector c = SLOT(OLD_C), g = vector_tanh(SLOT(CONTENT));
        Vector i = vector_sigmoid(PEEPING(INPUT, c));
        Vector f = vector_sigmoid(PEEPING(FORGET, c));
        SLOT(INPUT) = i;
        SLOT(FORGET) = f;
        SLOT(CONTENT) = g;
        STATE_C = f * c + i * g;
    }
    EACH_UNIT(step) {
        Vector c = STATE_C, o = vector_sigmoid(PEEPING(OUTPUT, c));
        SLOT(OUTPUT) = o;
        STATE_H = o * vector_tanh(c);
    }
}

INLINE void any_lstm_backward(const Step *step, const bool peephole) {
    EACH_UNIT(step) {
        Vector i = SLOT(INPUT), f = SLOT(FORGET), g = SLOT(CONTENT), o = SLOT(OUTPUT), dh = STATE_H;
        Vector old_c = SLOT(OLD_C), c = f * old_c + i * g, squashed = vector_tanh(c);
        Vector d_output = dh * sigmoid_slope(o) * squashed, dc = STATE_C + dh * o * tanh_slope(squashed);
        if (peephole) dc += d_output * EXTRA(PEEP_OUTPUT);
        Vector d_input = dc * sigmoid_slope(i) * g, d_forget = dc * sigmoid_slope(f) * old_c;
        SLOT(INPUT) = d_input;
        SLOT(FORGET) = d_forget;
        SLOT(CONTENT) = dc * i * tanh_slope(g);
        SLOT(OUTPUT) = d_output;
        STATE_H = splat(0);
        STATE_C = dc * f;
        if (peephole) {
            STATE_C += d_input * EXTRA(PEEP_INPUT) + d_forget * EXTRA(PEEP_FORGET);
            EXTRA_GRADIENT(PEEP_INPUT) += d_input * old_c;
            EXTRA_GRADIENT(PEEP_FORGET) += d_forget * old_c;
            EXTRA_GRADIENT(PEEP_OUTPUT) += d_output * c;
        }
    }
    multiply(hidden_gradient(step, INPUT, INPUT, 4));
}

static void lstm_forward(const Step *step) { any_lstm_forward(step, false); }
static void lstm_backward(const Step *step) { any_lstm_backward(step, false); }
static void peephole_forward(const Step *step) { any_lstm_forward(step, true); }
static void peephole_backward(const Step *step) { any_lstm_backward(step, true); }

static void rnn_forward(const Step *step) {
    multiply(hidden_product(step, OLD_H, 0, 1));
    EACH_UNIT(step) STATE_H = SLOT(0) = vector_tanh(SLOT(0));
}

static void rnn_backward(const Step *step) {
    EACH_UNIT(step) {
        SLOT(0) = STATE_H * tanh_slope(SLOT(0));
        STATE_H = splat(0);
    }
    multiply(hidden_gradient(step, 0, 0, 1));
}

#ifdef __wasm__ /* an export does not train */
#define STEPS(cell) cell##_forward
#else
#define STEPS(cell) cell##_forward, cell##_backward
#endif

static const Cell cells[] = {
    /* name, gates, state parts, extra rows, slots, operand slots, delta slots, steps */
    {"gru", 3, 1, 1, 4, {OLD_H, OLD_H, OLD_H}, {RESET, UPDATE, HIDDEN_CANDIDATE}, STEPS(gru)},
    {"lstm", 4, 2, 0, 4, {OLD_H, OLD_H, OLD_H, OLD_H}, {0, 1, 2, 3}, STEPS(lstm)},
    {"rnn", 1, 1, 0, 1, {OLD_H}, {0}, STEPS(rnn)},
    {"gru-original", 3, 1, 0, 5, {OLD_H, OLD_H, RESET_H}, {0, 1, 2}, STEPS(gru_original)},
    {"gru-simple", 2, 1, 0, 2, {OLD_H, OLD_H}, {0, 1}, STEPS(gru_simple)},
    {"lstm-peephole", 4, 2, 3, 4, {OLD_H, OLD_H, OLD_H, OLD_H}, {0, 1, 2, 3}, STEPS(peephole)},
    {0},
};
