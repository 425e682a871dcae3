/* The Python bindings of the suffix index. _kernels.pyi describes them. */
#include "arrays.h"
#include "counts.h"
#include "threads.h"

static Index index_of(Arrays *arrays, PyObject *text, PyObject *order, Kind order_kind) {
    Size tokens = ANY, width = ANY;
    Index index = {.places = ANY};
    index.text = ARRAY(arrays, text, "the index's text", BYTES, &tokens, &width);
    index.order = ARRAY(arrays, order, "the index's order", order_kind, &index.places);
    require(arrays, width == 1 || width == 2 || width == 4, "an id has one, two or four bytes");
    require(arrays, tokens == MATCH_LIMIT + index.places && tokens < INT32_MAX, "the order does not fit the text");
    index.width = (int)width;
    return index;
}

static PyObject *deal(PyObject *module, PyObject *arguments) {
    PyObject *text, *order, *edges_object;
    if (!PyArg_ParseTuple(arguments, "OOO", &text, &order, &edges_object)) return NULL;
    Arrays arrays = {0};
    Index index = index_of(&arrays, text, order, INTS_OUT);
    Size count = BUCKETS + 1;
    int64_t *edges = ARRAY(&arrays, edges_object, "edges", IDS_OUT, &count);
    if (!arrays.failed) WITHOUT_GIL(deal_places(index, edges));
    return finish(&arrays) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *sort(PyObject *module, PyObject *arguments) {
    PyObject *text, *order, *edges_object;
    int threads;
    if (!PyArg_ParseTuple(arguments, "OOOO&", &text, &order, &edges_object, to_threads, &threads)) return NULL;
    Arrays arrays = {0};
    Index index = index_of(&arrays, text, order, INTS_OUT);
    Size count = ANY;
    const int64_t *edges = ARRAY(&arrays, edges_object, "edges", IDS, &count);
    require(&arrays, count > 0, "there are no edges");
    for (Size at = 0; !arrays.failed && at < count; at++)
        require(&arrays, (at ? edges[at - 1] : 0) <= edges[at] && edges[at] <= index.places, "an edge is out of order");
    for (Size row = arrays.failed ? 0 : edges[0]; !arrays.failed && row < edges[count - 1]; row++)
        require(&arrays, (uint64_t)((int64_t)index.order[row] - MATCH_LIMIT) < (uint64_t)index.places, "a place is outside");
    bool done = false;
    if (!arrays.failed) WITHOUT_GIL(done = sort_buckets(index, edges, count - 1, threads));
    require_memory(&arrays, done);
    return finish(&arrays) ? Py_NewRef(Py_None) : NULL;
}

Lookup lookup_of(Arrays *arrays, PyObject *index_and_settings, PyObject *embedding, PyObject *text, Size *length) {
    PyObject *counted, *order;
    Lookup job = {.vocabulary = ANY, .embedding_width = ANY, .queries = ANY};
    arrays->failed = arrays->failed || !PyArg_ParseTuple(index_and_settings, "OOnnndnp", &counted, &order,
                                                         &job.neighbours, &job.recent, &job.recent_least,
                                                         &job.sharpness, &job.mixed_width, &job.kneser_ney);
    if (arrays->failed) return job;
    job.index = index_of(arrays, counted, order, INTS);
    job.embedding = ARRAY(arrays, embedding, "embedding", FLOATS, &job.vocabulary, &job.embedding_width);
    require(arrays, 0 <= job.neighbours && job.neighbours <= MOST_NEIGHBOURS && job.vocabulary &&
            0 <= job.recent && job.recent <= FARTHEST_RECENT && 0 <= job.mixed_width &&
            job.mixed_width <= job.embedding_width, "a setting is out of range");
    Size width = job.index.width;
    job.text = ARRAY(arrays, text, "text", BYTES, length, &width);
    if (!arrays->failed) job.capacity = smaller(job.vocabulary, job.neighbours + smaller(job.recent, MOST_RECENT));
    return job;
}

static PyObject *tally(PyObject *module, PyObject *arguments) {
    const Path *path;
    PyObject *index, *embedding, *text, *ends, *reach, *hidden, *spans, *tokens, *features, *mixed;
    int threads;
    if (!PyArg_ParseTuple(arguments, "O&OOOOOO(OOOO)O&", to_path, &path, &index, &embedding, &text, &ends, &reach,
                          &hidden, &spans, &tokens, &features, &mixed, to_threads, &threads))
        return NULL;
    Arrays arrays = {0};
    Size length = ANY, two = 2, entries = ANY, feature_count = FEATURES;
    Lookup job = lookup_of(&arrays, index, embedding, text, &length);
    Size mixed_columns = arrays.failed ? 0 : MIXTURES * job.mixed_width + SUMMARY;
    job.ends = ARRAY(&arrays, ends, "ends", IDS, &job.queries);
    job.reach = ARRAY(&arrays, reach, "reach", IDS, &job.queries);
    for (Size at = 0; !arrays.failed && at < job.queries; at++)
        require(&arrays, 0 < job.reach[at] && job.reach[at] <= job.ends[at] && job.ends[at] <= length,
                "a context is outside the text");
    if (hidden != Py_None) job.hidden = ARRAY(&arrays, hidden, "hidden", IDS, &job.queries, &two);
    job.spans = ARRAY(&arrays, spans, "spans", IDS_OUT, &job.queries, &two);
    job.tokens = ARRAY(&arrays, tokens, "tokens", INTS_OUT, &entries);
    job.features = ARRAY(&arrays, features, "features", FLOATS_OUT, &entries, &feature_count);
    job.mixed = ARRAY(&arrays, mixed, "mixed", FLOATS_OUT, &job.queries, &mixed_columns);
    require(&arrays, entries >= job.queries * job.capacity, "there is no room for the followers");
    if (!arrays.failed) WITHOUT_GIL(path->look_up(&job, threads));
    return finish(&arrays) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *boost(PyObject *module, PyObject *arguments) {
    PyObject *logits, *gains, *spans, *tokens, *features, *column_of;
    Boost job = {ANY, ANY, ANY, ANY};
    int threads;
    if (!PyArg_ParseTuple(arguments, "OOOOOOpO&", &logits, &gains, &spans, &tokens, &features, &column_of,
                          &job.backward, to_threads, &threads))
        return NULL;
    Arrays arrays = {0};
    Size two = 2, feature_count = FEATURES;
    job.logits = ARRAY(&arrays, logits, "logits", job.backward ? FLOATS : FLOATS_OUT, &job.rows, &job.columns);
    job.gains = ARRAY(&arrays, gains, "gains", job.backward ? FLOATS_OUT : FLOATS, &job.rows, &feature_count);
    job.spans = ARRAY(&arrays, spans, "spans", IDS, &job.rows, &two);
    job.tokens = ARRAY(&arrays, tokens, "tokens", INTS, &job.entries);
    job.features = ARRAY(&arrays, features, "features", FLOATS, &job.entries, &feature_count);
    if (column_of != Py_None) job.column_of = ARRAY(&arrays, column_of, "columns", IDS, &job.vocabulary);
    if (!arrays.failed)
        WITHOUT_GIL(run_tasks(boost_rows, &job, divide_up(job.rows, BOOST_ROWS),
                              threads_worth_using(100.0 * job.entries, threads)));
    return finish(&arrays) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef count_methods[] = {
    {"deal_places", deal, METH_VARARGS, NULL},
    {"sort_buckets", sort, METH_VARARGS, NULL},
    {"tally", tally, METH_VARARGS, NULL},
    {"boost", boost, METH_VARARGS, NULL},
    {0},
};
