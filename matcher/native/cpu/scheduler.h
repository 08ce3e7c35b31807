// Runs a plan on however many threads turn up.
//
// One parallel call covers all stages. A thread waits only for tasks that another thread has begun,
// so the run ends even if the threads come one after another, or only one comes.
#pragma once

#include <atomic>
#include <deque>

#include "cpu/live_rows.h"
#include "cpu/pool.h"

namespace fusematch {

struct WorkerMemory {
  Scratch scratch;
  std::vector<uintptr_t> bases;
  std::vector<Tile> registers;
  PrefetchQueue queue = {};
};

struct alignas(64) Counter {
  std::atomic<Index> value{0};
};

class Scheduler {
 public:
  Scheduler(const Plan& plan, const Kernels& kernels, const std::vector<Tensor>& inputs,
            const std::vector<uintptr_t>& bases, const LiveRows& live, std::deque<Counter>& counters,
            Pool<WorkerMemory>& memories);

  // Each thread calls this, and it returns when the whole plan has run. One without memory does nothing.
  void work() noexcept;

  bool finished() const;
  bool met_bad_index() const { return bad_index_; }
  // How many threads took part.
  Index size() const { return arrived_.value.load(); }

 private:
  Upcoming first_weights_after(size_t stage, Index lane) const;
  // Each stage has a count of finished tasks, and for each lane a count of begun ones.
  std::atomic<Index>& finished_in(size_t stage) const { return counters_[stage * (lanes_ + 1)].value; }
  std::atomic<Index>& begun_in(size_t stage, Index lane) const {
    return counters_[stage * (lanes_ + 1) + 1 + lane].value;
  }

  const Plan& plan_;
  const Kernels& kernels_;
  const std::vector<Tensor>& inputs_;
  const std::vector<uintptr_t>& bases_;
  const LiveRows& live_;
  std::deque<Counter>& counters_;
  Pool<WorkerMemory>& memories_;
  const Index lanes_;
  Counter arrived_;
  std::atomic<bool> bad_index_{false};
};

}  // namespace fusematch
