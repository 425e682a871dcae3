/* One pool of helper threads for the process.

The caller posts a job and works on it too. It waits only for tasks that a helper has begun, never for a helper to
arrive. One caller has the pool at a time, and any other works alone meanwhile.

A helper that loses its core in mid-task holds everyone up for a whole time slice. So the threads measure the time
that they lose. When it mounts up the pool narrows, and now and then it tries one thread more.
*/
#include "threads.h"

#include <stdatomic.h>

#include "system.h"

static const double SPIN_SECONDS = 1e-3;   /* longer than the Python between two kernels of a training step */
static const double THREAD_WORK = 1.5e5;   /* multiply-adds that pay for handing a task over */
static const double WINDOW_SECONDS = 0.03; /* of parallel work, between two verdicts: several time slices */
static const double BEARABLE_LOSS = 0.2;   /* of one core */
static const double FIRST_PAUSE = 0.02, LONGEST_PAUSE = 0.64; /* seconds before trying one thread more */

/* A ticket holds the number of workers that may take tasks, above the number of tasks that are left. */
enum { WIDTH_SHIFT = 48 };
#define TASKS_LEFT(ticket) ((Size)((ticket) & (((uint64_t)1 << WIDTH_SHIFT) - 1)))

typedef struct {
    Bell bell;
    atomic_bool asleep;
} Worker;

static struct {
    _Alignas(128) _Atomic uint64_t ticket;
    Task *run;
    const void *job;
    Size tasks;
    _Alignas(128) _Atomic Size unfinished;
    _Alignas(128) atomic_bool owned;
    bool ready_for_forks;
    int started;
    Worker workers[MAX_THREADS]; /* the first is the caller */
} pool;

static struct {
    atomic_bool ignored;
    atomic_int limit; /* on the threads, or 0 for none */
    _Atomic double retry_at;
    _Atomic int64_t lost_nanoseconds;
    double worked, pause;
    int widest;
} load;

static int threads_free(int threads) {
    int limit = load.limit;
    if (!limit || limit >= threads || load.ignored) return threads;
    return limit + (wall_seconds() >= load.retry_at);
}

static void judge_load(double began) {
    double now = wall_seconds();
    if ((load.worked += now - began) < WINDOW_SECONDS) return;
    double lost_cores = 1e-9 * atomic_exchange(&load.lost_nanoseconds, 0) / load.worked;
    int width = load.widest;
    load.worked = load.widest = 0;
    if (lost_cores > BEARABLE_LOSS) {
        load.pause = load.pause < FIRST_PAUSE ? FIRST_PAUSE : load.pause < LONGEST_PAUSE ? 2 * load.pause : load.pause;
        load.retry_at = now + load.pause;
        load.limit = (int)larger(1, width - larger(1, (Size)lost_cores));
    } else if (load.limit && width > load.limit) {
        load.pause /= 4;
        load.limit = width;
    } else if (now >= load.retry_at) {
        load.pause /= 4;
    }
}

static void count_loss(double off_core_before) {
    load.lost_nanoseconds += (int64_t)(1e9 * (off_core_seconds() - off_core_before));
}

static bool admits(uint64_t ticket, int worker) { return TASKS_LEFT(ticket) && worker < (int)(ticket >> WIDTH_SHIFT); }
static bool has_task_for(int worker) { return admits(pool.ticket, worker); }
static bool is_finished(int worker) { return !pool.unfinished; }

static void wake(Worker *worker) {
    if (worker->asleep && atomic_exchange(&worker->asleep, false)) ring(&worker->bell);
}

/* Spin for a moment, since waking takes as long as a small job, and then sleep. */
static void wait_until(bool (*condition)(int worker), int worker) {
    for (double end = wall_seconds() + SPIN_SECONDS; !condition(worker) && wall_seconds() < end;) give_way();
    Worker *self = &pool.workers[worker];
    while (!condition(worker)) {
        self->asleep = true;
        if (!condition(worker)) sleep_on(&self->bell);
        self->asleep = false;
    }
}

/* The job is read only with one of its tasks in hand, for until that is finished it cannot change. */
static void take_tasks(int worker) {
    for (uint64_t ticket = pool.ticket; admits(ticket, worker);) {
        if (!atomic_compare_exchange_weak(&pool.ticket, &ticket, ticket - 1)) continue;
        pool.run(pool.job, pool.tasks - TASKS_LEFT(ticket), worker);
        if (!--pool.unfinished && worker) wake(&pool.workers[0]);
        ticket = pool.ticket;
    }
}

static void serve(int worker) {
    set_float_mode(float_mode() | FLUSH_DENORMALS);
    while (true) {
        wait_until(has_task_for, worker);
        double off_core = off_core_seconds();
        take_tasks(worker);
        count_loss(off_core);
    }
}

/* A forked child has only the thread that forked. */
static void forget_helpers(void) {
    pool.ticket = 0;
    pool.started = 0;
    pool.owned = false;
}

/* Gives the number of workers that there are, up to `wanted`. */
static int start_workers(int wanted) {
    if (!pool.ready_for_forks && !(pool.ready_for_forks = after_fork(forget_helpers))) return 1;
    for (; pool.started < wanted; pool.started++) {
        Worker *worker = &pool.workers[pool.started];
        worker->asleep = false;
        if (!make_bell(&worker->bell) || (pool.started && !start_helper(pool.started))) break;
    }
    return (int)smaller(wanted, pool.started);
}

/* False, with nothing run, if there are no helpers to be had. */
static bool run_in_pool(Task *run, const void *job, Size tasks, int width) {
    if (atomic_exchange(&pool.owned, true)) return false;
    width = start_workers(width);
    if (width > 1) {
        double began = wall_seconds(), off_core = off_core_seconds();
        pool.run = run;
        pool.job = job;
        pool.unfinished = pool.tasks = tasks;
        pool.ticket = (uint64_t)width << WIDTH_SHIFT | (uint64_t)tasks;
        for (int worker = 1; worker < width; worker++) wake(&pool.workers[worker]);
        take_tasks(0);
        count_loss(off_core);
        wait_until(is_finished, 0);
        load.widest = (int)larger(load.widest, width);
        judge_load(began);
    }
    pool.owned = false;
    return width > 1;
}

void run_tasks(Task *run, const void *job, Size tasks, int threads) {
    uint64_t mode = float_mode();
    set_float_mode(mode | FLUSH_DENORMALS);
    int width = threads_free((int)smaller(smaller(threads, MAX_THREADS), tasks));
    if (width < 2 || !run_in_pool(run, job, tasks, width))
        for (Size task = 0; task < tasks; task++) run(job, task, 0);
    set_float_mode(mode);
}

int threads_worth_using(double work, int threads) {
    double worth = work / THREAD_WORK;
    return threads_free(worth < 1 ? 1 : worth < threads ? (int)worth : threads);
}

void follow_load(bool follow) { load.ignored = !follow; }
