/* What threads.c needs of the processor and of the operating system. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__)
#include <x86intrin.h>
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

/* Each system supplies:
- a Bell, which one thread sleeps on until another rings it. A ring that comes first is remembered.
- `wall_seconds`, and `off_core_seconds`, which runs only while the calling thread does not.
- `give_way`, which lets a waiting thread have this core.
- `start_helper`, which runs `serve` on a new thread, and `after_fork`. */
static void serve(int worker);

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <process.h>
#include <windows.h>

typedef HANDLE Bell;
static bool make_bell(Bell *bell) { return *bell || (*bell = CreateEventW(NULL, FALSE, FALSE, NULL)); }
static void ring(Bell *bell) { SetEvent(*bell); }
static void sleep_on(Bell *bell) { WaitForSingleObject(*bell, INFINITE); }
static void give_way(void) { SwitchToThread(); }
static bool after_fork(void (*forget)(void)) { return true; }

static double wall_seconds(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart / frequency.QuadPart;
}

/* GetThreadTimes moves in steps of 16 ms, so count cycles. Where they cannot be counted, no core ever seems taken. */
static double off_core_seconds(void) {
#ifdef __x86_64__
    static _Thread_local double cycle_seconds;
    if (!cycle_seconds) {
        double began = wall_seconds(), passed;
        uint64_t first = __rdtsc();
        while ((passed = wall_seconds() - began) < 1e-4) continue;
        cycle_seconds = passed / (__rdtsc() - first);
    }
    ULONG64 cycles;
    if (QueryThreadCycleTime(GetCurrentThread(), &cycles) && cycles) return (__rdtsc() - cycles) * cycle_seconds;
#endif
    return 0;
}

static void helper_main(void *worker) { serve((int)(intptr_t)worker); }
static bool start_helper(int worker) { return _beginthread(helper_main, 0, (void *)(intptr_t)worker) != (uintptr_t)-1; }

#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool rung;
} Bell;

static bool make_bell(Bell *bell) {
    *bell = (Bell){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false};
    return true;
}

static void ring(Bell *bell) {
    pthread_mutex_lock(&bell->lock);
    bell->rung = true;
    pthread_mutex_unlock(&bell->lock);
    pthread_cond_signal(&bell->changed);
}

static void sleep_on(Bell *bell) {
    pthread_mutex_lock(&bell->lock);
    while (!bell->rung) pthread_cond_wait(&bell->changed, &bell->lock);
    bell->rung = false;
    pthread_mutex_unlock(&bell->lock);
}

static void give_way(void) { sched_yield(); }
static bool after_fork(void (*forget)(void)) { return !pthread_atfork(NULL, NULL, forget); }

static double seconds_on(clockid_t clock) {
    struct timespec time = {0};
    clock_gettime(clock, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static double wall_seconds(void) { return seconds_on(CLOCK_MONOTONIC); }
static double off_core_seconds(void) {
    double on_core = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    return wall_seconds() - on_core;
}

static void *helper_main(void *worker) {
    serve((int)(intptr_t)worker);
    return NULL;
}

static bool start_helper(int worker) {
    /* A signal that a helper took would not wake the thread that Python handles it on. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    bool started = !pthread_create(&thread, NULL, helper_main, (void *)(intptr_t)worker);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return started && !pthread_detach(thread);
}
#endif
