// A program with the plans made for it. All nodes with that program share them: a model's layers plan once.
#pragma once

#include <map>
#include <memory>
#include <random>

#include "graph/plan.h"

namespace fusematch {

class PlanCache {
 public:
  // The one for this text, for as long as some node holds it.
  static std::shared_ptr<PlanCache> of(Index version, const std::string& text);
  // `watcher` gets each new plan as text, with its program and inputs. Null stops that.
  static void watch(void (*watcher)(const char*));

  PlanCache(const std::string& text, Program program);

  // onnxruntime feeds float32 to a float16 node that stands among ops which it runs in float32, and then
  // takes float32 from it. This gives the plans that fit these inputs.
  PlanCache& for_types_of(const std::vector<Tensor>& inputs);

  const Program& program() const { return program_; }
  // `key` is the caller's memory, so that a run with a known plan allocates nothing.
  std::shared_ptr<const Plan> plan_for(const std::vector<Tensor>& inputs, const InstructionSet& set,
                                       Index threads, std::vector<Index>& key);

 private:
  void fill_key(const std::vector<Tensor>& inputs, std::vector<Index>& key) const;
  void report(const std::vector<Tensor>& inputs, const Plan& plan) const;

  const std::string text_;
  const Program program_;
  const size_t first_half_;  // the first float16 input, or their count
  std::unique_ptr<PlanCache> widened_;
  std::map<std::vector<Index>, std::shared_ptr<const Plan>> plans_;
  std::minstd_rand random_;
};

}  // namespace fusematch
