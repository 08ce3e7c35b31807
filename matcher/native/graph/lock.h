// The library's one lock. It guards caches and pools, and is held only for moments.
#pragma once

#include <mutex>

namespace fusematch {

// fork() waits for it, so a child never inherits it from a thread that the child does not have.
[[nodiscard]] std::unique_lock<std::mutex> library_lock();

}  // namespace fusematch
