#include "graph/lock.h"

#include <pthread.h>

namespace fusematch {
namespace {

std::mutex mutex;

void lock() { mutex.lock(); }
void unlock() { mutex.unlock(); }

[[maybe_unused]] const int registered = pthread_atfork(lock, unlock, unlock);

}  // namespace

std::unique_lock<std::mutex> library_lock() { return std::unique_lock(mutex); }

}  // namespace fusematch
