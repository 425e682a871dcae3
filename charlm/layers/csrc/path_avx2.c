/* The kernels for AVX2 with FMA: 16 registers of 8 floats. */
#ifdef __x86_64__
#define PATH avx2_path
#define PATH_NAME "avx2"
#define TARGET "avx2,fma,f16c"
#define LANES 8
#define TILE_ROWS 4
#include "path.h"
#endif
