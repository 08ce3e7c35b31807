#include "graph/plan_cache.h"

#include <algorithm>
#include <atomic>

#include "graph/describe.h"
#include "graph/lock.h"
#include "program/error.h"

namespace fusematch {
namespace {

// A plan grows with its program, and a vocoder has new shapes on every run.
constexpr size_t kCachedPlans = 512, kCachedStatements = 32 << 10;

std::atomic<void (*)(const char*)> plan_watcher{nullptr};

}  // namespace

std::shared_ptr<PlanCache> PlanCache::of(Index version, const std::string& text) {
  Program program = decode(version, text);
  const auto lock = library_lock();
  static std::map<std::pair<Index, std::string>, std::weak_ptr<PlanCache>> caches;
  for (auto entry = caches.begin(); entry != caches.end();)
    entry = entry->second.expired() ? caches.erase(entry) : std::next(entry);
  std::weak_ptr<PlanCache>& known = caches[{version, text}];
  std::shared_ptr<PlanCache> cache = known.lock();
  if (!cache) known = cache = std::make_shared<PlanCache>(text, std::move(program));
  return cache;
}

PlanCache::PlanCache(const std::string& text, Program program)
    : text_(text),
      program_(std::move(program)),
      first_half_(std::find(program_.inputs.begin(), program_.inputs.end(), Type::kFloat16) -
                  program_.inputs.begin()) {
  if (first_half_ < program_.inputs.size()) widened_ = std::make_unique<PlanCache>(text, widened(program_));
}

PlanCache& PlanCache::for_types_of(const std::vector<Tensor>& inputs) {
  PlanCache& fitting = widened_ && inputs[first_half_].type == Type::kFloat ? *widened_ : *this;
  for (size_t i = 0; i < program_.inputs.size(); ++i)
    require(inputs[i].type == fitting.program_.inputs[i],
            "an input's element type is not that of the kernel program");
  return fitting;
}

void PlanCache::watch(void (*watcher)(const char*)) { plan_watcher = watcher; }

std::shared_ptr<const Plan> PlanCache::plan_for(const std::vector<Tensor>& inputs, const InstructionSet& set,
                                                Index threads, std::vector<Index>& key) {
  fill_key(inputs, key);
  key.insert(key.end(), {threads, reinterpret_cast<intptr_t>(&set)});
  auto lock = library_lock();
  if (auto found = plans_.find(key); found != plans_.end()) return found->second;
  lock.unlock();
  const auto plan = std::make_shared<const Plan>(make_plan(program_, inputs, set, threads));
  lock.lock();
  // At random, because shapes that come in turn would always miss if the oldest plan went.
  const size_t room = std::min(kCachedPlans, kCachedStatements / program_.statements.size());
  if (plans_.size() == room) plans_.erase(std::next(plans_.begin(), random_() % room));
  plans_[key] = plan;
  lock.unlock();
  report(inputs, *plan);
  return plan;
}

// All that a plan depends on.
void PlanCache::fill_key(const std::vector<Tensor>& inputs, std::vector<Index>& key) const {
  key.clear();
  for (size_t i = 0; i < program_.inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    const Dependence dependence = program_.dependences[i];
    if (dependence == Dependence::kNothing) continue;
    const size_t rank = input.shape.size();
    const size_t open = dependence == Dependence::kShapeButPastLength ? 2
                        : dependence == Dependence::kShapeButLastAxis ? rank - 1
                                                                      : rank;
    key.push_back(Index(rank));
    for (size_t axis = 0; axis < rank; ++axis) key.push_back(axis == open ? 0 : input.shape[axis]);
    if (dependence != Dependence::kContents) continue;
    const Index length = element_count(input.shape);
    require(length <= Index{kMaxRank}, "a shape has too many axes");
    const Index* sizes = static_cast<const Index*>(input.data);
    key.insert(key.end(), sizes, sizes + length);
  }
}

void PlanCache::report(const std::vector<Tensor>& inputs, const Plan& plan) const {
  const auto watcher = plan_watcher.load();
  if (!watcher) return;
  std::string text = text_ + "\n\n";
  for (size_t i = 0; i < program_.inputs.size(); ++i)
    text += "input" + std::to_string(i) + ": " + shape_text(inputs[i].shape) + "\n";
  watcher((text + describe(plan)).c_str());
}

}  // namespace fusematch
