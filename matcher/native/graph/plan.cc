#include "graph/plan.h"

#include <algorithm>
#include <map>

#include "graph/ragged.h"
#include "program/error.h"

namespace fusematch {
namespace {

using Home = Buffer::Home;

// For each thread. With fewer, a chain's tasks are too few to balance, and threads share out the weights.
constexpr Index kMinChainRows = 4 * kTaskRows;
// Integer weights are small and their stages short, so each thread does better to read them all.
constexpr Index kMinIntegerChainRows = 32;
constexpr double kWorthThreads = 200e3;  // multiply-adds: about what waking a thread costs

// Windows reach beyond a task's own rows, so they can only start a chain, or follow its feeder.
bool has_windows(const Step& step) {
  if (const auto* rows = std::get_if<RowsStep>(&step))
    return rows->code[0].kind == Instruction::Kind::kWindows;
  const auto* product = std::get_if<ProductStep>(&step);
  return product && std::holds_alternative<WindowRows>(product->left);
}

class StageBuilder {
 public:
  StageBuilder(Plan& plan, const InstructionSet& set, Index min_chain_rows)
      : plan_(plan), set_(set), min_chain_rows_(min_chain_rows) {}

  void add(Step step) {
    work_ += work_of(step);
    if (jobs_.empty() || !continues(jobs_.back(), step)) jobs_.emplace_back();
    jobs_.back().steps.push_back(std::move(step));
  }

  void add(const Feeder& feeder, Step product, Step pool) {
    work_ += work_of(product) + work_of(pool);
    Job& job = jobs_.emplace_back();
    job.feeder = feeder;
    job.steps.push_back(std::move(product)), job.steps.push_back(std::move(pool));
  }

  void finish() {
    plan_.parallel = work_ >= kWorthThreads;
    std::vector<Life> lives(plan_.buffers.size());
    for (size_t number = 0; number < jobs_.size(); ++number) {
      Job& job = jobs_[number];
      tile(job, set_, plan_.threads);
      size_t stage = 0;
      for (const Step& step : job.steps) {
        for (const Access* read : reads_of(step)) stage = std::max(stage, lives[read->buffer].ready);
      }
      for (const Step& step : job.steps) {
        for (const Access* read : reads_of(step)) lives[read->buffer].touch(number, stage);
        for (const Access* write : writes_of(step)) {
          Life& life = lives[write->buffer];
          life.touch(number, stage);
          life.ready = std::max(life.ready, stage + 1);
          life.local &= job.steps.size() > 1 && is_by_rows(*write, step);
        }
      }
      stages_.push_back(stage);
    }
    place_buffers(lives);
    for (size_t number = 0; number < jobs_.size(); ++number) {
      if (stages_[number] >= plan_.stages.size()) plan_.stages.resize(stages_[number] + 1);
      Stage& stage = plan_.stages[stages_[number]];
      stage.tasks += jobs_[number].tasks();
      stage.jobs.push_back(std::move(jobs_[number]));
    }
  }

 private:
  struct Life {
    bool used = false, local = true;
    size_t job = 0, first = 0, last = 0, ready = 0;  // the last three are stages

    void touch(size_t by, size_t stage) {
      if (!used) used = true, job = by, first = stage;
      local &= by == job;
      first = std::min(first, stage);
      last = std::max(last, stage);
    }
  };

  // Whether the step's row r is row r of the whole buffer.
  bool is_by_rows(const Access& access, const Step& step) const {
    const Index count = plan_.buffers[access.buffer].count, rows = domain_of(step).rows;
    return access.is_dense(count) && plan_.buffers[access.buffer].home != Home::kZeroed &&
           count % rows == 0 && count / rows == access.cols;
  }

  bool continues(const Job& job, const Step& next) const {
    const Index rows = domain_of(next).rows;
    auto is_link = [&](const Step& step) {
      return domain_of(step).rows == rows && (std::holds_alternative<RowsStep>(step) || with_weight(step));
    };
    if (domain_of(next).over_live_rows != domain_of(job.steps[0]).over_live_rows) return false;
    if (!is_link(next) || !is_link(job.leader()) || rows < min_chain_rows_ * plan_.threads) return false;
    // A lookup reads any row of its table, and not only those of its task.
    const RowsStep* plain = std::get_if<RowsStep>(&next);
    if (has_windows(next)) return false;
    if (job.steps.size() >= 16 || (plain && plain->code[0].kind == Instruction::Kind::kLookup)) return false;
    const std::vector<const Access*> reads = reads_of(next);
    for (const Step& step : job.steps) {
      for (const Access* write : writes_of(step)) {
        for (const Access* read : reads) {
          if (read->buffer == write->buffer && !(is_by_rows(*write, step) && is_by_rows(*read, next)))
            return false;
        }
      }
    }
    return true;
  }

  void place_buffers(const std::vector<Life>& lives) {
    std::vector<Index> worker_used;
    for (const Job& job : jobs_) {
      worker_used.push_back(0);
      for (const Step& step : job.steps)
        worker_used.back() = std::max(worker_used.back(), domain_of(step).scratch);
    }
    std::multimap<Index, size_t> placed;  // shared buffers by offset
    for (size_t number = 0; number < lives.size(); ++number) {
      Buffer& buffer = plan_.buffers[number];
      const Life& life = lives[number];
      if (buffer.home == Home::kZeroed) buffer.place = reserve(plan_.zeroed_scratch, 1, buffer.count);
      if (buffer.home != Home::kShared || !life.used) continue;
      if (Job& job = jobs_[life.job]; life.local) {
        buffer.home = Home::kWorker;
        if (job.feeder && job.feeder->buffer == int(number)) {
          const Index pixels = job.feeder->most_pixels(job.task_rows);
          buffer.place = reserve(worker_used[life.job], pixels, job.feeder->windows.pitch);
          continue;
        }
        const Index cols = buffer.count / (job.runs * job.rows);
        buffer.place = reserve(worker_used[life.job], job.task_rows, cols);
        job.local_buffers.push_back({int(number), cols});
        continue;
      }
      for (const auto& [offset, other] : placed) {  // the first gap among those that live at the same time
        if (lives[other].last < life.first || life.last < lives[other].first) continue;
        if (buffer.place + buffer.count <= offset) break;
        buffer.place = std::max(buffer.place, round_up(offset + plan_.buffers[other].count, kPanel));
      }
      placed.insert({buffer.place, number});
      plan_.shared_scratch = std::max(plan_.shared_scratch, buffer.place + buffer.count);
    }
    for (Index used : worker_used) plan_.worker_scratch = std::max(plan_.worker_scratch, used);
  }

  Plan& plan_;
  const InstructionSet& set_;
  const Index min_chain_rows_;
  std::vector<Job> jobs_;
  std::vector<size_t> stages_;  // by job
  double work_ = 0;
};

}  // namespace

Plan make_plan(const Program& program, const std::vector<Tensor>& inputs, const InstructionSet& set,
               Index threads) {
  Trace traced = trace(program, inputs, set);
  Plan plan;
  plan.buffers = traced.buffers;
  plan.threads = threads;
  auto quantizes = [](const Operation& operation) { return operation.kind == Operation::Kind::kQuantize; };
  const bool in_integers = std::any_of(traced.operations.begin(), traced.operations.end(), quantizes);
  auto arrange = [&](std::vector<Step> steps, Plan& into) {
    StageBuilder stages(into, set, in_integers ? kMinIntegerChainRows : kMinChainRows);
    const auto feeders = find_feeders(steps, into.buffers);
    std::vector<bool> feeds(steps.size());
    for (const auto& found : feeders) feeds[found.second.second] = true;
    for (size_t i = 0; i < steps.size(); ++i) {
      if (const auto found = feeders.find(i); found != feeders.end()) {
        stages.add(found->second.first, std::move(steps[found->second.second]), std::move(steps[i]));
      } else if (!feeds[i]) {
        stages.add(std::move(steps[i]));
      }
    }
    stages.finish();
  };
  std::vector<Step> steps;
  for (const Group& group : group_operations(traced)) {
    size_t registers = 0;  // at most one for each member and each of its operands
    for (const Operation* member : group.members) registers += 1 + member->operands.size();
    plan.registers = std::max(plan.registers, registers);
    steps.push_back(make_step(group, traced));
  }
  plan.constants = std::move(traced.constants);
  if (traced.padding) {
    const auto ragged = std::make_shared<Plan>(plan);
    arrange(over_live_rows(steps, *traced.padding, ragged->buffers), *ragged);
    if (!ragged->stages.empty()) plan.ragged = ragged, plan.padding = *traced.padding;
  }
  arrange(std::move(steps), plan);
  plan.output_shapes = std::move(traced.output_shapes);
  plan.operations = std::move(traced.operations);
  plan.caches = std::move(traced.caches);
  return plan;
}

}  // namespace fusematch
