/* The kernels for AVX-512: 32 registers of 16 floats. */
#ifdef __x86_64__
#define PATH avx512_path
#define PATH_NAME "avx512"
#define TARGET "avx512f,avx512dq,avx512vl,avx2,fma,f16c"
#define LANES 16
#define TILE_ROWS 8
#include "path.h"
#endif
