#include "cpu/isa/neon.h"

#include "cpu/kernels/table.h"

const fusematch::Kernels fusematch::kNeon = make_kernels();
