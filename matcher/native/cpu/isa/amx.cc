// AMX multiplies tiles of bytes or of bfloat16. All else is AVX-512.
#include "cpu/isa/avx512_bf16.h"

#ifdef FUSEMATCH_MODELLED_TILES  // the tests check the code around the tiles at this width too
#include "cpu/isa/modelled_tiles.h"
#else
#include "cpu/isa/amx_tiles.h"
#endif

#include "cpu/kernels/tiles/table.h"

const fusematch::Extension fusematch::kAmx = kTileExtension;
