/* Aligned buffers that are reused, since faulting in fresh pages would cost as much as a scan. Any thread may call. */
#pragma once

#include "kernels.h"

float *acquire(Size floats); /* NULL when out of memory; the contents are arbitrary */
void release(float *buffer_or_null);
