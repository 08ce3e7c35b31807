#include "cpu/isa/avx512.h"

#include "cpu/kernels/table.h"

const fusematch::Kernels fusematch::kAvx512 = make_kernels();
