#include "cpu/tile_support.h"

#ifdef __linux__
#include <sched.h>
#endif

namespace fusematch {
namespace {

// As far as the thread may run on another.
void visit_another_cpu() {
#ifdef __linux__
  cpu_set_t allowed;
  const int current = sched_getcpu();
  if (current < 0 || sched_getaffinity(0, sizeof allowed, &allowed)) return;
  cpu_set_t others = allowed;
  CPU_CLR(current, &others);
  if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
#endif
}

}  // namespace

bool system_keeps_tiles(const MatrixUnit& unit) {
  const BorrowedTiles tiles(unit);
  return unit.survives(visit_another_cpu);
}

}  // namespace fusematch
