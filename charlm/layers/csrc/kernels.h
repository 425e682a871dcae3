/* What the Python bindings see of the kernels. Arrays are contiguous, and checked before they get here. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef ptrdiff_t Size;
typedef struct Step Step;
typedef struct Lookup Lookup;

enum { MAX_GATES = 4 };

/* One cell of cells.py. A slot is a stretch of a record (see records.h) with one float for each hidden unit. */
typedef struct {
    const char *name;
    int gates, state_parts, extra_rows;
    int slots;                   /* the gates first, then whatever else the backward step needs */
    int operand_slot[MAX_GATES]; /* what each gate's hidden weight multiplies */
    int delta_slot[MAX_GATES];   /* where the backward step leaves the gradient of that product */
    void (*forward)(const Step *), (*backward)(const Step *);
} Cell;

/* With no inputs, a layer has no input weight or bias: it looks its input products up in a table. */
typedef struct {
    const Cell *cell;
    Size inputs, hidden;
} LayerShape;

typedef struct {
    float *input_weight, *hidden_weight, *bias, *extra;
} Weights;

typedef struct {
    Size steps, rows;
    const float *inputs; /* [steps, rows, inputs], or with ids a table [entries, gates * hidden] */
    const int64_t *ids;
    const uint8_t *resets;
    const float *first_state;
    float *outputs, *last_state;
} Scan;

/* What a forward scan keeps for the backward one, which overwrites it. */
typedef struct {
    LayerShape shape;
    Size steps, rows, entries; /* the last is of the table, if there is one */
    float *records;
} Tape;

typedef struct {
    const float *outputs, *last_state; /* given */
    float *inputs, *first_state;       /* computed, like the weights'. For a scan of ids, `inputs` is the table's */
    Weights weights;
} Gradients;

typedef struct {
    Size rows, inputs, outputs;
} LinearShape;

/* Step `number`, from 1, of AdamW on the gradient times `scale`. */
typedef struct {
    Size count;
    float *weight, *mean, *variance;
    const float *gradient;
    double number, rate, decay, scale, beta1, beta2, epsilon;
} AdamStep;

/* `count` runs of entries, each of which names a row of a table and may have a weight. */
typedef struct {
    Size count, entries, table_rows, width;
    float *table;
    const int64_t *rows, *sizes;
    const float *weights;
    Size first_learnt; /* the rows before it never change */
} Bags;

/* `out` gets the normalised inputs times any mask. Given `d_outputs`, it gets the inputs' gradient instead. */
typedef struct {
    Size rows, columns;
    const float *inputs, *mask, *d_outputs;
    float *out;
} Norm;

/* The mean loss of the rows whose target is not negative, and its gradient. */
typedef struct {
    Size rows, columns;
    const float *logits;
    const int64_t *targets;
    float smoothing, *gradient;
} CrossEntropy;

/* The kernels for one instruction set. They give NULL or false when out of memory; `release` frees what they give. */
typedef struct {
    const char *name;
    const Cell *cells; /* ends with one that has no name */
    float *(*pack_layer)(LayerShape, Weights, int threads);
    bool (*scan_forward)(LayerShape, const float *packed, Scan, Tape *or_null, int threads);
    bool (*scan_backward)(const Tape *, Weights, Gradients, int threads);
    float *(*pack_linear)(LinearShape, const float *weight, const float *bias, int threads);
    bool (*linear_forward)(LinearShape, const float *packed, bool normalize, const float *inputs, float *outputs,
                           int threads);
    bool (*linear_backward)(LinearShape, const float *weight, const float *inputs, const float *d_outputs,
                            float *d_inputs, float *d_weight, float *d_bias, int threads);
    void (*log_softmax)(float *logits, Size rows, Size columns, int threads);
    Size (*draw)(const float *logits, Size count, double temperature, double uniform); /* -1 for bad logits */
    bool (*sum_of_squares)(const float *values, Size count, double *total, int threads);
    void (*adamw)(AdamStep, int threads);
    void (*sum_bags)(Bags, float *sums, int threads);
    bool (*adagrad)(Bags, const float *gradients, float *squares, float rate, float epsilon, int threads);
    bool (*layer_norm)(Norm, int threads);
    bool (*cross_entropy)(CrossEntropy, double *mean, int threads);
    void (*look_up)(const Lookup *, int threads);
    bool (*has_amx)(void);
} Path;

extern const Path avx512_path, avx2_path, portable_path;

/* Packed weights or a tape, with the path whose layout they have. */
typedef struct {
    const Path *path;
    float *packed;
    LayerShape layer;
    LinearShape linear;
    bool normalize;
    Tape tape;
} Handle;

static inline Size smaller(Size a, Size b) { return a < b ? a : b; }
static inline Size larger(Size a, Size b) { return a > b ? a : b; }
static inline Size divide_up(Size a, Size b) { return (a + b - 1) / b; }
static inline Size round_up(Size a, Size b) { return divide_up(a, b) * b; }
