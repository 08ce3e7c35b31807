// Runs kernel programs without onnxruntime, so that sanitizers and emulators can watch.
//
//   replay run CASE...          writes CASE.ISA, the outputs, for each instruction set
//   replay fuzz ROUNDS CASE...  damages programs and shapes; each must run or be refused
//
// A case is a sequence of int64 and bytes: the program's length and text, the number of inputs,
// and for each its type, rank, sizes and data.
#include <cstring>
#include <fstream>
#include <iostream>
#include <limits>
#include <random>
#include <sstream>
#include <thread>

#include "cpu/isa/choose.h"
#include "program/error.h"
#include "cpu/executor.h"

using namespace fusematch;

namespace {

struct Array {
  Type type;
  Shape shape;
  std::vector<char> bytes;
};

struct Case {
  std::string program;
  std::vector<Array> inputs;
};

Case read_case(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit);
  auto number = [&] {
    Index value;
    file.read(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  };
  Case read{std::string(number(), ' '), {}};
  file.read(read.program.data(), read.program.size());
  read.inputs.resize(number());
  for (Array& input : read.inputs) {
    input.type = static_cast<Type>(number());
    input.shape.resize(number());
    for (Index& size : input.shape) size = number();
    input.bytes.resize(element_count(input.shape) * size_of(input.type));
    file.read(input.bytes.data(), input.bytes.size());
  }
  return read;
}

// Like onnxruntime, sets its own shapes for the thread's tiles, and counts on finding them again.
template <class Work>
void between_other_uses(const MatrixUnit& unit, Work work) {
  if (!unit.read_config) return work();
  const TileConfig own = {1, 0, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {3, 3, 3, 3, 3, 3, 3, 3}};
  unit.ensure_config(own);
  work();
  TileConfig found;
  unit.read_config(found);
  require(!std::memcmp(&own, &found, sizeof own), "the tiles were left in other shapes");
}

struct TestHost final : Host {
  TestHost(const Case& given, const Program& program, size_t thread_count)
      : inputs(given.inputs), outputs(program.outputs.size()), threads(thread_count) {}

  size_t input_count() override { return inputs.size(); }
  size_t output_count() override { return outputs.size(); }
  void read_input(size_t i, Tensor& tensor) override {
    tensor = {inputs[i].type, inputs[i].shape, inputs[i].bytes.data()};
  }
  // All ones: a NaN, and no bool. Whatever is left unwritten shows.
  void* make_output(size_t i, Type type, const Shape& shape) override {
    outputs[i] = {type, shape, std::vector<char>(element_count(shape) * size_of(type), char(0xff))};
    return outputs[i].bytes.data();
  }
  void parallel(size_t, void (*function)(void*, size_t), void* data) override {
    std::vector<std::thread> pool;
    for (size_t i = 0; i < threads; ++i) pool.emplace_back(function, data, i);
    for (std::thread& thread : pool) thread.join();
  }

  const std::vector<Array>& inputs;
  std::vector<Array> outputs;
  size_t threads;
};

void run(const std::string& path) {
  const Case given = read_case(path);
  const Program program = decode(kFormatVersion, given.program);
  for (const InstructionSet& set : available_instruction_sets()) {
    TestHost host(given, program, 3);
    between_other_uses(set.kernels.matrix_unit,
                       [&] { Executor(PlanCache::of(kFormatVersion, given.program), set).run(host); });
    std::ofstream file(path + "." + set.name, std::ios::binary);
    for (const Array& output : host.outputs) file.write(output.bytes.data(), output.bytes.size());
  }
}

class Fuzzer {
 public:
  explicit Fuzzer(std::vector<Case> cases) : cases_(std::move(cases)) {}

  // Whether the damaged case still ran.
  bool round() {
    Case damaged = pick(cases_);
    for (size_t changes = 1 + below(2); changes > 0; --changes)
      below(3) ? damage(damaged.program) : resize(damaged);
    try {
      const Program program = decode(kFormatVersion, damaged.program);
      if (!is_quick(program, damaged)) return false;
      TestHost host(damaged, program, 1);
      Executor(PlanCache::of(kFormatVersion, damaged.program), pick(available_instruction_sets())).run(host);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

 private:
  size_t below(size_t count) { return random_() % count; }

  template <class T>
  const T& pick(const std::vector<T>& items) {
    return items[below(items.size())];
  }

  Index awkward_number() {
    constexpr Index kMost = std::numeric_limits<Index>::max();
    static const std::vector<Index> kEdges = {
        15, 16, 17, 33, 1 << 20, Index{1} << 31, Index{1} << 40, kMost, -kMost - 1};
    return below(5) ? Index(below(12)) - 3 : pick(kEdges);
  }

  static std::vector<std::string> lines_of(const std::string& text) {
    std::vector<std::string> lines;
    std::istringstream stream(text + "\n");
    for (std::string line; std::getline(stream, line);) lines.push_back(line);
    return lines;
  }

  void damage(std::string& text) {
    if (text.empty()) return;
    const size_t at = below(text.size());
    const size_t word = text.find_last_of(" \n", at) + 1, line = text.rfind('\n', at) + 1;
    auto replace = [&](size_t start, const char* ends, const std::string& by) {
      text.replace(start, text.find_first_of(ends, start) - start, by);
    };
    const std::string foreign = pick(lines_of(pick(cases_).program));
    switch (below(8)) {
      case 0:
        text[at] = char(random_());
        break;
      case 1:
        text.resize(at);
        break;
      case 2:
        replace(line, "\n", foreign);
        break;
      case 3:
        replace(line, " \n", foreign.substr(0, foreign.find(' ')));
        break;
      case 4:
        text += "\noutput " + std::to_string(below(lines_of(text).size())) + (below(4) ? " : 1" : " : 9");
        break;
      case 5:
        replace(word, " \n", std::to_string(below(lines_of(text).size())));
        break;
      default:
        replace(word, " \n", std::to_string(awkward_number()));
    }
  }

  // Changes one size wherever it stands, which often keeps the shapes consistent, or in one input only.
  void resize(Case& damaged) {
    Array& chosen = damaged.inputs[below(damaged.inputs.size())];
    if (chosen.type == Type::kInt64 && !chosen.bytes.empty() && below(2)) {
      const Index number = awkward_number();
      std::memcpy(chosen.bytes.data() + below(chosen.bytes.size() / sizeof number) * sizeof number, &number,
                  sizeof number);
      return;
    }
    if (chosen.shape.empty() || !below(8)) chosen.shape.insert(chosen.shape.begin(), 1);
    const Index from = pick(chosen.shape), to = Index(below(2) ? below(4) : below(70));
    const bool everywhere = below(3);
    for (Array& input : damaged.inputs) {
      for (Index& size : input.shape) size = size == from && (everywhere || &input == &chosen) ? to : size;
      input.bytes.resize(element_count(input.shape) * size_of(input.type));
      input.bytes.shrink_to_fit();
    }
  }

  // A sound program may ask for a terabyte.
  static bool is_quick(const Program& program, const Case& damaged) {
    if (program.inputs.size() != damaged.inputs.size()) return true;
    std::vector<Tensor> inputs;
    for (const Array& input : damaged.inputs) {
      if (input.type != program.inputs[inputs.size()]) return true;
      inputs.push_back({input.type, input.shape, input.bytes.data()});
    }
    double work = 0;
    for (const Stage& stage : make_plan(program, inputs, available_instruction_sets()[0], 2).stages) {
      for (const Job& job : stage.jobs) {
        for (const Step& step : job.steps) work += work_of(step);
      }
    }
    return work < 1e6;
  }

  const std::vector<Case> cases_;
  std::mt19937_64 random_{1};
};

}  // namespace

int main(int count, char** arguments) {
  if (count > 2 && std::string(arguments[1]) == "run") {
    for (int i = 2; i < count; ++i) run(arguments[i]);
    std::cout << available_instruction_set_names() << "\n";
    return 0;
  }
  if (count < 4 || std::string(arguments[1]) != "fuzz") return 2;
  std::vector<Case> cases;
  for (int i = 3; i < count; ++i) cases.push_back(read_case(arguments[i]));
  Fuzzer fuzzer(std::move(cases));
  long ran = 0;
  for (long rounds = std::stol(arguments[2]); rounds > 0; --rounds) ran += fuzzer.round();
  std::cout << ran << "\n";
}
