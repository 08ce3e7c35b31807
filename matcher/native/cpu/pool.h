// Memory that outlives a run, so that the steady state allocates nothing.
#pragma once

#include <cstring>
#include <memory>
#include <new>
#include <vector>

#include "cpu/kernels/kernels.h"
#include "graph/lock.h"

namespace fusematch {

// Uninitialized floats that start on a cache line.
class Scratch {
 public:
  float* at_least(Index count) {
#ifdef FUSEMATCH_CHECKED  // for tests: an exact size shows an overrun, and NaN shows a stale read
    capacity_ = -1;
#endif
    if (count > capacity_) {
      data_.reset();
      capacity_ = -1;
      data_.reset(
          static_cast<float*>(::operator new(static_cast<size_t>(count) * sizeof(float), kAlignment)));
      capacity_ = count;
    }
#ifdef FUSEMATCH_CHECKED
    std::memset(data_.get(), 0xff, static_cast<size_t>(count) * sizeof(float));
#endif
    return data_.get();
  }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(float* data) const { ::operator delete(data, kAlignment); }
  };
  std::unique_ptr<float, Free> data_;
  Index capacity_ = -1;
};

// Lends objects to threads. It holds as many as were ever in use at once.
template <class T>
class Pool {
 public:
  struct Return {
    Pool* pool;
    void operator()(T* item) const {
      const auto lock = library_lock();
      pool->idle_.emplace_back(item);
    }
  };

  std::unique_ptr<T, Return> borrow() {
    const auto lock = library_lock();
    if (idle_.empty()) {
      idle_.reserve(++made_);  // so that returning cannot fail
      return {new T(), {this}};
    }
    T* item = idle_.back().release();
    idle_.pop_back();
    return {item, {this}};
  }

  // Frees those that are not lent.
  void clear() {
    const auto lock = library_lock();
    made_ -= idle_.size();
    idle_.clear();
  }

 private:
  std::vector<std::unique_ptr<T>> idle_;
  size_t made_ = 0;
};

}  // namespace fusematch
