/* Independent tasks on several threads.

The number of threads follows the machine's load, so no result may depend on it, or on which thread took a task.
*/
#pragma once

#include "kernels.h"

enum { MAX_THREADS = 256 };

/* `worker` is below the number of threads and of tasks, and no two running tasks share one: it can index scratch. */
typedef void Task(const void *job, Size task, int worker);

/* Start the tasks in order, on at most `threads` threads and with denormals flushed to zero, and wait for them. */
void run_tasks(Task *run, const void *job, Size tasks, int threads);

/* `threads`, or fewer when so few multiply-adds would not pay for them, or when other programs hold some cores. */
int threads_worth_using(double work, int threads);

/* Whether to leave cores to the other programs that want them. At first it does. */
void follow_load(bool follow);
