/* The Python bindings of the hashed features. _kernels.pyi describes them. */
#include "arrays.h"
#include "keys.h"

enum { LONGEST_NGRAM = 8 };

/* Texts that lie end to end. */
typedef struct {
    const uint32_t *codes;
    const int64_t *lengths;
    Size characters, count;
} Texts;

static Texts texts_of(Arrays *arrays, PyObject *codes, PyObject *lengths) {
    Texts texts = {.characters = ANY, .count = ANY};
    texts.codes = ARRAY(arrays, codes, "codes", INTS, &texts.characters);
    texts.lengths = ARRAY(arrays, lengths, "lengths", IDS, &texts.count);
    for (Size at = 0, left = texts.characters; !arrays->failed && at < texts.count; at++) {
        require(arrays, 0 <= texts.lengths[at] && texts.lengths[at] <= left, "the lengths do not fit the codes");
        if (!arrays->failed) left -= texts.lengths[at];
    }
    return texts;
}

static Word next_text(Texts *texts) {
    Word word = {texts->codes, *texts->lengths++};
    texts->codes += word.length;
    return word;
}

static PyObject *hash_words(PyObject *module, PyObject *arguments) {
    PyObject *codes, *lengths, *keys_object;
    if (!PyArg_ParseTuple(arguments, "OOO", &codes, &lengths, &keys_object)) return NULL;
    Arrays arrays = {0};
    Texts texts = texts_of(&arrays, codes, lengths);
    Size words = texts.count / FORMS, columns = WORD_KEYS;
    Key *keys = ARRAY(&arrays, keys_object, "keys", IDS_OUT, &words, &columns);
    for (Size word = 0; !arrays.failed && word < words; word++) {
        Word forms[FORMS];
        for (int form = 0; form < FORMS; form++) forms[form] = next_text(&texts);
        hash_word(forms, keys + word * WORD_KEYS);
    }
    return finish(&arrays) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *hash_texts(PyObject *module, PyObject *arguments) {
    PyObject *codes, *lengths, *keys_object, *sizes_object, *tokens_object;
    Size span, ngrams;
    int jamo;
    if (!PyArg_ParseTuple(arguments, "OOnnpOOO", &codes, &lengths, &span, &ngrams, &jamo, &keys_object, &sizes_object,
                          &tokens_object))
        return NULL;
    if (span < 1 || ngrams < 0 || ngrams > LONGEST_NGRAM)
        return PyErr_Format(PyExc_ValueError, "a size is out of range");
    Arrays arrays = {0};
    Texts texts = texts_of(&arrays, codes, lengths);
    Size columns = ngrams + jamo + 2;
    Key *keys = ARRAY(&arrays, keys_object, "keys", IDS_OUT, &texts.characters, &columns);
    int32_t *sizes = ARRAY(&arrays, sizes_object, "sizes", INTS_OUT, &texts.characters);
    int64_t *tokens = ARRAY(&arrays, tokens_object, "tokens", IDS_OUT, &texts.count);
    for (Size at = 0; !arrays.failed && at < texts.count; at++) {
        Word text = next_text(&texts);
        sizes += tokens[at] = hash_text(text, span, ngrams, jamo, keys, sizes);
        keys += text.length * columns;
    }
    return finish(&arrays) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef key_methods[] = {
    {"hash_words", hash_words, METH_VARARGS, NULL},
    {"hash_texts", hash_texts, METH_VARARGS, NULL},
    {0},
};
