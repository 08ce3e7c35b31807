#include "isa/avx512.h"

#include "kernels/table.h"

const fusematch::Kernels fusematch::kAvx512 = make_kernels();
