#include "cpu/executor.h"

#include <algorithm>
#include <thread>

#include "cpu/scheduler.h"
#include "program/error.h"

namespace fusematch {
namespace {

const Index processors = std::max(2u, std::thread::hardware_concurrency());

}  // namespace

struct Span {
  uintptr_t start, end;

  Span(const void* data, Type type, const Shape& shape) : start(reinterpret_cast<uintptr_t>(data)) {
    Index bytes = size_of(type);
    for (Index size : shape) bytes *= size;
    end = start + uintptr_t(bytes);
  }
  bool overlaps(const Span& other) const { return std::max(start, other.start) < std::min(end, other.end); }
};

struct Executor::Call {
  std::vector<Tensor> inputs;        // may be longer than the program needs
  std::vector<Index> key;            // all that a plan depends on
  std::vector<Shape> output_shapes;  // may be longer too
  std::vector<void*> outputs;
  std::vector<Span> written;
  std::vector<std::vector<char>> saved;  // inputs that an output will overwrite
  std::vector<uintptr_t> bases;
  std::deque<Counter> counters;
  LiveRows live;
  Scratch scratch, zeroed;
};

struct Executor::Pools {
  Pool<Call> calls;
  Pool<WorkerMemory> workers;
};

// All nodes use the same scratch memory in turn.
std::shared_ptr<Executor::Pools> Executor::shared_pools() {
  const auto lock = library_lock();
  static std::weak_ptr<Pools> current;
  std::shared_ptr<Pools> pools = current.lock();
  if (!pools) current = pools = std::make_shared<Pools>();
  return pools;
}

Executor::Executor(std::shared_ptr<PlanCache> plans, const InstructionSet& set)
    : plans_(std::move(plans)), program_(plans_->program()), set_(set), pools_(shared_pools()) {}

// The scratch memory may have grown for this node's session. Those that remain take what they need again.
Executor::~Executor() {
  pools_->calls.clear();
  pools_->workers.clear();
}

void Executor::read_inputs(Host& host, Call& call) const {
  const size_t count = program_.inputs.size();
  require(host.input_count() == count && host.output_count() == program_.outputs.size(),
          "the node's inputs and outputs are not as many as its kernel program's");
  if (call.inputs.size() < count) call.inputs.resize(count);
  for (size_t i = 0; i < count; ++i) host.read_input(i, call.inputs[i]);
}

// Whether the input is a cache that shares its memory with its present, and that nothing else reads.
bool Executor::grows_in_place(const Plan& plan, const Call& call, size_t input) const {
  size_t sharers = 0, readers = 0;
  for (const CachedAttention& cache : plan.caches) {
    for (int i = 0; i < 2; ++i) {
      if (size_t(i ? cache.past_values : cache.past_keys) != input) continue;
      const Index output = plan.buffers[cache.present[i].buffer].place;
      ++readers;
      sharers += call.outputs[output] == call.inputs[input].data &&
                 call.output_shapes[output] == call.inputs[input].shape;
    }
  }
  return sharers == 1 && readers == 1 && program_.dependences[input] == Dependence::kShapeButPastLength;
}

// A caller may bind an output to an input's memory. The kernels then read a copy of that input.
void Executor::make_outputs(Host& host, const std::vector<Type>& types, const Plan& plan, Call& call) const {
  call.outputs.clear();
  call.written.clear();
  call.saved.clear();
  auto is_written = [&](const Span& span) {
    return std::any_of(call.written.begin(), call.written.end(),
                       [&](const Span& other) { return span.overlaps(other); });
  };
  if (call.output_shapes.size() < plan.output_shapes.size())
    call.output_shapes.resize(plan.output_shapes.size());
  std::copy(plan.output_shapes.begin(), plan.output_shapes.end(), call.output_shapes.begin());
  for (const CachedAttention& cache : plan.caches) {
    const Index length = check_extents(cache, call.inputs);
    for (const Access& present : cache.present)
      call.output_shapes[plan.buffers[present.buffer].place][2] = length;
  }
  for (size_t i = 0; i < program_.outputs.size(); ++i) {
    call.outputs.push_back(host.make_output(i, types[i], call.output_shapes[i]));
    const Span span(call.outputs[i], types[i], call.output_shapes[i]);
    require(!is_written(span), "two outputs overlap in memory");
    call.written.push_back(span);
  }
  for (size_t i = 0; i < program_.inputs.size(); ++i) {
    Tensor& input = call.inputs[i];
    const Span span(input.data, input.type, input.shape);
    if (!is_written(span) || grows_in_place(plan, call, i)) continue;
    const char* bytes = static_cast<const char*>(input.data);
    input.data = call.saved.emplace_back(bytes, bytes + (span.end - span.start)).data();
  }
}

void Executor::run(Host& host) {
  const auto call = pools_->calls.borrow();
  read_inputs(host, *call);
  const Index seen = threads_seen_.load(std::memory_order_relaxed);
  PlanCache& plans = plans_->for_types_of(call->inputs);
  const std::shared_ptr<const Plan> whole =
      plans.plan_for(call->inputs, set_, seen ? seen : processors, call->key);
  make_outputs(host, plans.program().outputs, *whole, *call);
  const bool has_dead_rows = whole->ragged && call->live.read(whole->padding, call->inputs);
  const Plan* const plan = has_dead_rows ? whole->ragged.get() : whole.get();
  float* shared = call->scratch.at_least(plan->shared_scratch);
  float* zeroed = call->zeroed.at_least(plan->zeroed_scratch);
  std::fill_n(zeroed, plan->zeroed_scratch, 0.f);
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
      case Buffer::Home::kZeroed:
        data = zeroed + buffer.place;
        break;
      case Buffer::Home::kWorker:
        break;
    }
    call->bases.push_back(reinterpret_cast<uintptr_t>(data));
  }

  Scheduler scheduler(*plan, set_.kernels, call->inputs, call->bases, call->live, call->counters,
                      pools_->workers);
  if (plan->parallel) {
    // Room for more threads than were seen so far, or their number could never grow.
    const Index places = seen ? std::min(processors, 4 * seen) : processors;
    host.parallel(
        size_t(places), [](void* data, size_t) { static_cast<Scheduler*>(data)->work(); }, &scheduler);
    if (scheduler.size() > seen) threads_seen_.store(scheduler.size(), std::memory_order_relaxed);
  } else {
    scheduler.work();
  }
  if (!scheduler.finished()) throw std::bad_alloc();
  require(!scheduler.met_bad_index(), "an index is out of range");
}

}  // namespace fusematch
