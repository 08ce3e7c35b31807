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
         << " rows, " << job.task_cols << " columns)"
         << (domain_of(job.steps[0]).over_live_rows ? ", over live rows" : "")
         << (job.feeder ? ", each with the pixels that its windows need\n" : "\n");
    for (const Step& step : job.steps) std::visit([&](const auto& own) { print(own); }, step);
  }

  void print(const RowsStep& step) {
    out_ << "    rows " << shape_text({step.rows, step.cols}) << "\n";
    print_code(step, "");
  }

  void print(const ProductStep& step) {
    out_ << "    matmul " << text(step.shape) << " " << traits_of(step.weight.format).name << ", by "
         << step.kernels[0].name << "\n";
    const Access* left = std::visit([](const auto& view) { return view.reads()[0]; }, step.left);
    print_code(step, name(*left) + " @ " + name(step.right) +
                         (step.addend ? " + " + name(*step.addend) : "") +
                         (step.clamp.is_set ? ", clamped" : ""));
  }

  void print(const ToomCookStep& step) {
    print(static_cast<const ProductStep&>(step));
    out_ << "      with Toom-Cook";
    for (const int number : {step.windows().toom_cook.outer, step.windows().toom_cook.inner}) {
      if (number) out_ << " F(" << kSchemes[number].outputs << ", " << kSchemes[number].taps << ")";
    }
    out_ << "\n";
  }

  void print(const AttentionStep& step) {
    out_ << "    attention " << text(step.shape) << "\n";
    print_code(step, name(step.queries) + " @ " + name(step.keys));
    if (!step.context) return;
    const ValueProduct& context = *step.context;
    out_ << "      r" << context.weights << " @ " << name(context.values)
         << (context.format == AttentionFormat::kInt16      ? ", in int16"
             : context.format == AttentionFormat::kBfloat16 ? ", in bfloat16"
             : context.streamed                             ? ", streamed"
                                                            : "")
         << (context.skips_keys ? ", skipping hidden keys" : "");
    print_stores(context.stores);
  }

  void print(const MoveStep& step) {
    out_ << (step.spreads ? "    spread " : "    pack ") << name(step.from) << " -> " << name(step.to)
         << "\n";
  }

  static std::string text(const ProductShape& shape) {
    return std::to_string(shape.batch) + " x " + shape_text({shape.m, shape.k}) + " @ " +
           shape_text({shape.k, shape.n});
  }

  void print_code(const RowProgram& step, const std::string& product) {
    for (size_t i = 0; i < step.code.size(); ++i) {
      out_ << "      r" << i << " = ";
      print(step.code[i], product);
      print_stores(step.code[i].stores);
    }
  }

  void print(const CachedAttention& attention) {
    constexpr const char* kParts[] = {"append and attend", "append", "attend"};
    out_ << "    cache "
         << shape_text({attention.batch, attention.heads, attention.queries, attention.head_size}) << ": "
         << kParts[int(attention.part)];
    for (const Access* write : attention.writes()) out_ << " -> " << name(*write);
    out_ << "\n";
  }

  void print(const Instruction& instruction, const std::string& product) {
    switch (instruction.kind) {
      case Instruction::Kind::kProduct:
        out_ << product;
        break;
      case Instruction::Kind::kLoad:
        out_ << name(instruction.from);
        break;
      case Instruction::Kind::kDecode:
        out_ << "dequantize " << name(instruction.from);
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
      case Instruction::Kind::kWindows:
        out_ << (instruction.operation->gives_register() ? "pool " : "weights at points, for ")
             << name(instruction.settings[0]);
        break;
      case Instruction::Kind::kRange:
        out_ << "range";
        break;
      case Instruction::Kind::kQuantize:
      case Instruction::Kind::kEncode:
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

std::string describe(const Plan& plan) {
  return Printer(plan).run() + (plan.ragged ? "with padding:\n" + Printer(*plan.ragged).run() : "");
}

}  // namespace fusematch
