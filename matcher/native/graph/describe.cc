#include "graph/describe.h"

#include <sstream>

namespace fusematch {
namespace {

class Printer {
 public:
  explicit Printer(const Plan& plan) : plan_(plan) {}

  std::string run() && {
    for (size_t i = 0; i < plan_.output_shapes.size(); ++i)
      out_ << "output" << i << ": " << shape_text(plan_.output_shapes[i]) << "\n";
    out_ << "scratch: " << plan_.shared_scratch * Index{sizeof(float)} << " bytes shared, "
         << plan_.worker_scratch * Index{sizeof(float)} << " for each thread\n";
    out_ << "threads: " << (plan_.parallel ? plan_.threads : 1) << "\n";
    for (size_t i = 0; i < plan_.stages.size(); ++i) {
      out_ << "stage " << i << "\n";
      for (const Job& job : plan_.stages[i].jobs) print(job);
    }
    return out_.str();
  }

 private:
  void print(const Job& job) {
    out_ << "  " << (job.steps.size() > 1 ? "chain" : "job") << ": " << job.tasks() << " x (" << job.task_rows
         << " rows, " << job.task_cols << " columns)\n";
    for (const Step& step : job.steps) print(step);
  }

  void print(const Step& step) {
    const ProductShape& product = step.product;
    if (step.cached) return print(*step.cached);
    if (step.kind == Step::Kind::kRows) {
      out_ << "    rows " << shape_text({step.rows, step.cols}) << "\n";
    } else {
      out_ << (step.kind == Step::Kind::kMatmul ? "    matmul " : "    attention ") << product.batch << " x "
           << shape_text({product.m, product.k}) << " @ " << shape_text({product.k, product.n}) << " "
           << traits_of(product.format).name << "\n";
    }
    for (size_t i = 0; i < step.code.size(); ++i) {
      out_ << "      r" << i << " = ";
      print(step, step.code[i]);
      print_stores(step.code[i].stores);
    }
    if (!step.mix) return;
    out_ << "      mix r" << step.mix->weights << " " << name(step.mix->values)
         << (step.mix->rounded     ? ", in int16"
             : step.mix->slope > 0 ? ", streamed"
                                   : "")
         << (step.mix->skips_keys ? ", skipping hidden keys" : "");
    print_stores(step.mix->stores);
  }

  void print(const CachedAttention& attention) {
    constexpr const char* kParts[] = {"append and attend", "append", "attend"};
    out_ << "    cache " << shape_text({attention.batch, attention.heads, attention.queries, attention.depth})
         << ": " << kParts[int(attention.part)];
    for (const Access* write : attention.writes()) out_ << " -> " << name(*write);
    out_ << "\n";
  }

  void print(const Step& step, const Instruction& instruction) {
    switch (instruction.kind) {
      case Instruction::Kind::kProduct:
        out_ << name(step.a) << " @ " << name(step.b) << (step.addend ? " + " + name(*step.addend) : "");
        break;
      case Instruction::Kind::kLoad:
        out_ << name(instruction.from);
        break;
      case Instruction::Kind::kMap:
        out_ << name_of(instruction.map);
        break;
      case Instruction::Kind::kRow:
        out_ << name_of(instruction.row);
        break;
      case Instruction::Kind::kLookup:
        out_ << "take " << name(instruction.settings[0]);
        break;
      case Instruction::Kind::kReach:
        out_ << "reach";
        break;
      case Instruction::Kind::kQuantize:
        out_ << "quantize";
        break;
    }
    for (int operand : instruction.operands) out_ << " r" << operand;
  }

  void print_stores(const std::vector<Access>& stores) {
    for (const Access& store : stores) out_ << " -> " << name(store);
    out_ << "\n";
  }

  std::string name(const Walk& walk) const {
    const Buffer& buffer = plan_.buffers[walk.buffer];
    switch (buffer.home) {
      case Buffer::Home::kInput:
        return "input" + std::to_string(buffer.place);
      case Buffer::Home::kOutput:
        return "output" + std::to_string(buffer.place);
      case Buffer::Home::kConstants:
        return "constant";
      case Buffer::Home::kWorker:
        return "local" + std::to_string(walk.buffer);
      default:
        return "shared" + std::to_string(walk.buffer);
    }
  }

  const Plan& plan_;
  std::ostringstream out_;
};

}  // namespace

std::string describe(const Plan& plan) { return Printer(plan).run(); }

}  // namespace fusematch
