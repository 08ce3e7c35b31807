#include "cpu/isa/avx2.h"

#include "cpu/kernels/table.h"

const fusematch::Kernels fusematch::kAvx2 = make_kernels();
