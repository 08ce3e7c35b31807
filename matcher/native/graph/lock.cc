#include "graph/lock.h"

#ifndef _WIN32
#include <pthread.h>
#endif

namespace fusematch {
namespace {

std::mutex mutex;

#ifndef _WIN32
void lock() { mutex.lock(); }
void unlock() { mutex.unlock(); }

[[maybe_unused]] const int registered = pthread_atfork(lock, unlock, unlock);
#endif

}  // namespace

std::unique_lock<std::mutex> library_lock() { return std::unique_lock(mutex); }

}  // namespace fusematch
