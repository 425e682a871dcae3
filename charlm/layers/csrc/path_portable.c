/* The kernels for any CPU. Vectors of 4 floats become NEON on Arm, which has 32 registers, and SSE2 on x86. */
#define PATH portable_path
#define PATH_NAME "portable"
#define LANES 4
#ifdef __aarch64__
#define TILE_ROWS 8
#else
#define TILE_ROWS 4
#endif
#include "path.h"
