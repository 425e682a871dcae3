/* Threads are borrowed from OpenMP or last for one call, so none is left to spin or to be lost in a fork. */
#include "threads.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
enum { FLUSH_DENORMALS = 0x8040 };
static uint64_t float_mode(void) { return _mm_getcsr(); }
static void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#elif defined(__aarch64__)
enum { FLUSH_DENORMALS = 1 << 24 };
static uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
enum { FLUSH_DENORMALS = 0 };
static uint64_t float_mode(void) { return 0; }
static void set_float_mode(uint64_t mode) { (void)mode; }
#endif

typedef void OpenMpParallel(void (*run)(void *), void *argument, unsigned threads, unsigned flags);
static OpenMpParallel *_Atomic openmp_parallel;

typedef struct {
    Task *run;
    const void *job;
    Size tasks;
    _Atomic Size next_task;
    atomic_int next_worker;
} Queue;

static void drain(void *argument) {
    Queue *queue = argument;
    uint64_t mode = float_mode();
    set_float_mode(mode | FLUSH_DENORMALS);
    int worker = -1;
    for (Size task; (task = queue->next_task++) < queue->tasks;) {
        if (worker < 0) worker = queue->next_worker++;
        queue->run(queue->job, task, worker);
    }
    set_float_mode(mode);
}

static void *drain_in_thread(void *queue) {
    drain(queue);
    return NULL;
}

void run_tasks(Task *run, const void *job, Size tasks, int threads) {
    Queue queue = {.run = run, .job = job, .tasks = tasks};
    Size wanted = smaller(threads, tasks) - 1;
    OpenMpParallel *parallel = openmp_parallel;
    if (parallel && wanted > 0) {
        /* Ask for all of them even for few tasks: OpenMP ends the threads that a smaller team leaves out. */
        parallel(drain, &queue, threads, 0);
        return;
    }
    pthread_t helpers[MAX_THREADS];
    Size started = 0;
    while (started < wanted && !pthread_create(&helpers[started], NULL, drain_in_thread, &queue)) started++;
    drain(&queue);
    while (started) pthread_join(helpers[--started], NULL);
}

int threads_worth_using(double work, int threads) {
    if (openmp_parallel) return work < 5e5 ? 1 : threads;
    double worth = work / 3e6;
    return worth < 1 ? 1 : worth < threads ? (int)worth : threads;
}

static void forget_openmp(void) { openmp_parallel = NULL; }

bool borrow_openmp(const char *library) {
    if (openmp_parallel) return true;
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *parallel = handle ? dlsym(handle, "GOMP_parallel") : NULL;
    /* A forked child would wait for ever on threads that it does not have. */
    if (!parallel || pthread_atfork(NULL, NULL, forget_openmp)) return false;
    openmp_parallel = (OpenMpParallel *)parallel;
    return true;
}
