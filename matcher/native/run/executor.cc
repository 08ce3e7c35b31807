#include "run/executor.h"

#include <algorithm>
#include <thread>

#include "plan/error.h"
#include "run/team.h"

namespace fusematch {
namespace {

constexpr size_t kCachedPlans = 16;

Index processors() {
  static const Index count = std::max(2u, std::thread::hardware_concurrency());
  return count;
}

}  // namespace

struct Executor::Call {
  std::vector<Tensor> inputs;  // may be longer than the program needs
  std::vector<Index> key;      // all that a plan depends on
  std::vector<void*> outputs;
  std::vector<uintptr_t> bases;
  std::deque<Counter> counters;
  Scratch scratch;
};

struct Executor::Pools {
  Pool<Call> calls;
  Pool<WorkerMemory> workers;
};

// All nodes use the same scratch memory in turn. It is freed with the last of them.
std::shared_ptr<Executor::Pools> Executor::shared_pools() {
  static std::mutex mutex;
  static std::weak_ptr<Pools> current;
  std::lock_guard<std::mutex> lock(mutex);
  std::shared_ptr<Pools> pools = current.lock();
  if (!pools) current = pools = std::make_shared<Pools>();
  return pools;
}

Executor::Executor(Program program, const Kernels& kernels)
    : program_(std::move(program)), kernels_(kernels), pools_(shared_pools()) {}

void Executor::read_inputs(Host& host, Call& call) const {
  const size_t count = program_.inputs.size();
  require(host.input_count() == count && host.output_count() == program_.outputs.size(),
          "the node's inputs and outputs are not as many as its kernel program's");
  if (call.inputs.size() < count) call.inputs.resize(count);
  call.key.clear();
  for (size_t i = 0; i < count; ++i) {
    Tensor& input = call.inputs[i];
    host.read_input(i, input);
    require(input.type == program_.inputs[i], "an input's element type is not that of the kernel program");
    call.key.push_back(Index(input.shape.size()));
    call.key.insert(call.key.end(), input.shape.begin(), input.shape.end());
    if (!program_.shapes_data[i]) continue;
    const Index length = element_count(input.shape);
    require(length <= Index{kMaxRank}, "a shape has too many axes");
    const Index* sizes = static_cast<const Index*>(input.data);
    call.key.insert(call.key.end(), sizes, sizes + length);
  }
}

std::shared_ptr<const Plan> Executor::plan_for(const Call& call, Index threads) {
  std::lock_guard<std::mutex> lock(mutex_);
  auto found = std::find_if(plans_.rbegin(), plans_.rend(), [&](const auto& entry) {
    return entry.first == call.key && (entry.second->threads == threads || !entry.second->parallel);
  });
  if (found != plans_.rend()) {
    std::rotate(found.base() - 1, found.base(), plans_.end());
  } else {
    plans_.emplace_back(call.key, std::make_shared<Plan>(make_plan(program_, call.inputs, threads)));
    if (plans_.size() > kCachedPlans) plans_.erase(plans_.begin());
  }
  return plans_.back().second;
}

void Executor::run(Host& host) {
  const auto call = pools_->calls.borrow();
  read_inputs(host, *call);
  const Index seen = threads_seen_.load(std::memory_order_relaxed);
  const std::shared_ptr<const Plan> plan = plan_for(*call, seen ? seen : processors());

  call->outputs.clear();
  for (size_t i = 0; i < program_.outputs.size(); ++i) {
    call->outputs.push_back(host.make_output(i, program_.outputs[i], plan->output_shapes[i]));
  }
  float* shared = call->scratch.at_least(plan->shared_scratch);
  call->bases.clear();
  for (const Buffer& buffer : plan->buffers) {
    const void* data = nullptr;
    switch (buffer.home) {
      case Buffer::Home::kInput:
        data = call->inputs[buffer.place].data;
        break;
      case Buffer::Home::kOutput:
        data = call->outputs[buffer.place];
        break;
      case Buffer::Home::kConstants:
        data = plan->constants.data();
        break;
      case Buffer::Home::kShared:
        data = shared + buffer.place;
        break;
      case Buffer::Home::kWorker:
        break;
    }
    call->bases.push_back(reinterpret_cast<uintptr_t>(data));
  }

  Team team(*plan, kernels_, call->bases, call->counters, pools_->workers);
  if (plan->parallel) {
    // Room for more threads than were seen so far, or their number could never grow.
    const Index places = seen ? std::min(processors(), 4 * seen) : processors();
    host.parallel(size_t(places), [](void* data, size_t) { static_cast<Team*>(data)->work(); }, &team);
    if (team.size() > seen) threads_seen_.store(team.size(), std::memory_order_relaxed);
  } else {
    team.work();
  }
  if (!team.finished()) throw std::bad_alloc();
}

}  // namespace fusematch
