/* Independent tasks on several threads. */
#pragma once

#include "kernels.h"

enum { MAX_THREADS = 256 };

/* `worker` is below the number of threads and of tasks, and no two running tasks share one: it can index scratch. */
typedef void Task(const void *job, Size task, int worker);

/* Run every task with denormals flushed to zero, and wait for them. */
void run_tasks(Task *run, const void *job, Size tasks, int threads);

/* `threads`, or fewer when so few multiply-adds would not pay for starting them. */
int threads_worth_using(double work, int threads);

/* From now on use the OpenMP threads of a library that is already loaded, if it has any. */
bool borrow_openmp(const char *library);
