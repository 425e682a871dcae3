/* How Python names a path, and holds memory that the kernels made. */
#pragma once

#include "arrays.h"
#include "pool.h"
#include "threads.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(unsigned flags, unsigned wanted) { return (flags & wanted) == wanted; }

/* Asks the CPU itself, for Zig has no library behind __builtin_cpu_supports. Gives the number of paths found. */
static int find_x86_paths(void) {
    enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6 }; /* the system must keep these registers when it switches threads */
    unsigned basic, extended, saved, unused;
    if (!__get_cpuid(1, &unused, &unused, &basic, &unused)) return 0;
    if (!has_all(basic, bit_OSXSAVE | bit_FMA | bit_F16C)) return 0;
    if (!__get_cpuid_count(7, 0, &unused, &extended, &unused, &unused)) return 0;
    __asm__("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    if (!has_all(saved, SAVES_YMM) || !has_all(extended, bit_AVX2)) return 0;

    int count = 0;
    if (has_all(saved, SAVES_ZMM) && has_all(extended, bit_AVX512F | bit_AVX512DQ | bit_AVX512VL))
        usable_paths[count++] = &avx512_path;
    usable_paths[count++] = &avx2_path;
    return count;
}
#else
static int find_x86_paths(void) { return 0; }
#endif

static void find_usable_paths(void) { usable_paths[find_x86_paths()] = &portable_path; }

/* Python sees a handle as a capsule named for its kind. */
static const char LAYER[] = "charlm.layer", LINEAR[] = "charlm.linear", TAPE[] = "charlm.tape";

static void free_contents(Handle *handle) {
    release(handle->packed);
    release(handle->tape.records);
}

static void free_capsule(PyObject *capsule) {
    Handle *handle = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
    free_contents(handle);
    PyMem_Free(handle);
}

static PyObject *finish_with_handle(Arrays *arrays, Handle contents, const char *kind) {
    Handle *handle = PyMem_Malloc(sizeof contents);
    require_memory(arrays, handle);
    PyObject *capsule = finish(arrays) ? PyCapsule_New(handle, kind, free_capsule) : NULL;
    if (capsule) {
        *handle = contents;
    } else {
        free_contents(&contents);
        PyMem_Free(handle);
    }
    return capsule;
}

static PyObject *finish_with_none(Arrays *arrays) { return finish(arrays) ? Py_NewRef(Py_None) : NULL; }

/* Converters for PyArg_ParseTuple. */

static int to_layer(PyObject *capsule, Handle **handle) { return !!(*handle = PyCapsule_GetPointer(capsule, LAYER)); }
static int to_linear(PyObject *capsule, Handle **handle) { return !!(*handle = PyCapsule_GetPointer(capsule, LINEAR)); }
static int to_tape(PyObject *capsule, Handle **handle) { return !!(*handle = PyCapsule_GetPointer(capsule, TAPE)); }
