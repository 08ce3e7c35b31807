// Runs one node's program. It knows nothing of onnxruntime, and many threads may use it at once.
#pragma once

#include <atomic>
#include <memory>

#include "graph/plan_cache.h"

namespace fusematch {

// What a run needs from its caller.
class Host {
 public:
  virtual size_t input_count() = 0;
  virtual size_t output_count() = 0;
  virtual void read_input(size_t number, Tensor& tensor) = 0;
  virtual void* make_output(size_t number, Type type, const Shape& shape) = 0;
  // Calls function(data, i) for each i below count, on as many threads as there are.
  virtual void parallel(size_t count, void (*function)(void*, size_t), void* data) = 0;

 protected:
  ~Host() = default;
};

class Executor {
 public:
  Executor(std::shared_ptr<PlanCache> plans, const InstructionSet& set);
  ~Executor();
  void run(Host& host);

 private:
  struct Call;
  struct Pools;
  static std::shared_ptr<Pools> shared_pools();
  void read_inputs(Host& host, Call& call) const;
  bool grows_in_place(const Plan& plan, const Call& call, size_t input) const;
  void make_outputs(Host& host, const std::vector<Type>& types, const Plan& plan, Call& call) const;

  const std::shared_ptr<PlanCache> plans_;
  const Program& program_;
  const InstructionSet& set_;
  const std::shared_ptr<Pools> pools_;
  // onnxruntime does not tell its thread count, so this is the most that have been seen; 0 at first.
  std::atomic<Index> threads_seen_{0};
};

}  // namespace fusematch
