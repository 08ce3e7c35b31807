// A matrix product in blocks, with a row program on each block while it is still in cache.
#include <algorithm>

#include "cpu/worker.h"

namespace fusematch {
namespace {

Index steps_of(const ProductShape& product) {
  return product.format == Format::kBfloat16 ? ceil_div(product.k, 2) : product.k;
}

// Blocks along K are even, so that the last is not a sliver.
Index block_steps(const Step& step) {
  const Index steps = steps_of(step.product);
  return round_up(ceil_div(steps, ceil_div(steps, step.rows <= kFewRows ? kShortBlockSteps : kBlockSteps)),
                  is_narrow(step.product.format) ? 8 : 4);
}

Index panel_steps(const Step& step) {
  return step.weight.format == Format::kFloat32 ? step.weight.steps() : steps_of(step.product);
}

const float* packed_weights(const Worker& worker, const Step& step, Index col, Index first_step) {
  return worker.at(step.b, col * panel_steps(step) + first_step * kPanel);
}

// The left operand's rows as the multiply kernel wants them. Tasks that follow often share them.
Tile left_rows(Worker& worker, const TiledStep& step, Index row, Index rows) {
  const Index k = step.product.k;
  const bool rounds = step.product.format == Format::kBfloat16;
  const Tile tile = view_of(worker, step.a, {row, rows, 0, k});
  if (tile.data && !tile.uniform && !rounds) return tile;

  const Bfloat16Kernels& bfloat16 = worker.kernels.bfloat16;
  const Index words = rounds ? steps_of(step.product) * bfloat16.words_per_step : k;
  const Index stride = round_up(words, kPanel) + kPanel;  // off the powers of two, which share cache sets
  float* copy = worker.scratch + step.a_at;
  if (Worker::Kept& kept = worker.kept_for(step); kept.a != row) {
    kept.a = row;
    if (!rounds) gather(worker, step.a, {row, rows, 0, k}, copy, stride);
    for (Index i = 0; rounds && i < rows; ++i) {
      bfloat16.prepare(fetch(worker, step.a, {row + i, 1, 0, k}, copy + rows * stride, k).data, k,
                       copy + i * stride);
    }
  }
  return {copy, stride, false};
}

void hint_epilogue(Worker& worker, const Step& step, const Block& block) {
  for (const Instruction& instruction : step.code) {
    if (instruction.kind == Instruction::Kind::kLoad) hint(worker, instruction.from, block);
    if (instruction.operation) continue;
    for (const Access& store : instruction.stores) hint(worker, store, block);
  }
}

// The weights that the next block starts with, if they are laid out like this one's.
const float* first_weights(const Worker& worker, const TiledStep& step, Upcoming next) {
  const bool alike =
      next.step && next.step->product.format == step.product.format && next.step->product.k == step.product.k;
  return alike ? packed_weights(worker, *next.step, next.col, 0) : nullptr;
}

// Into scratch memory, by whole steps of the format. Returns how many rows each panel then has.
Index widen(Worker& worker, const TiledStep& step, const Block& block, Index first, Index count) {
  const Index elements = traits_of(step.product.format).elements;
  worker.kernels.widening[static_cast<int>(step.product.format)].widen(
      panels_of(worker, step.weight, block.col, block.cols), first / elements, ceil_div(count, elements),
      worker.scratch + step.b_at);
  return round_up(count, elements);
}

// A share of the narrow weights that will be widened next: from element `first` of the panels at `at`.
void hint_narrow(Worker& worker, Upcoming at, Index first, Index part, Index parts) {
  if (!at.step || !is_narrow(at.step->product.format)) return;
  const Weight& weight = at.step->weight;
  const Panels panels = panels_of(worker, weight, at.col, std::min(kBlockCols, weight.n - at.col));
  const Index elements = traits_of(weight.format).elements,
              share = ceil_div(block_steps(*at.step) / elements, parts);
  const Index start = first / elements + part * share, end = std::min(weight.steps(), start + share);
  Hints& hints = worker.hints;
  for (Index panel = 0; panel < panels.count; ++panel) {
    for (Index line = start; line < end && hints.count < Hints::kCapacity; ++line)
      hints.lines[hints.count++] =
          reinterpret_cast<uintptr_t>(panels.data + (panel * weight.steps() + line) * kLine);
  }
}

void run_block(Worker& worker, const TiledStep& step, const Block& block, Upcoming next) {
  const ProductShape& product = step.product;
  const bool rounds = product.format == Format::kBfloat16;
  const auto multiply = rounds ? worker.kernels.bfloat16.multiply : worker.kernels.multiply;
  const Index words_per_step = rounds ? worker.kernels.bfloat16.words_per_step : 1;
  const Index steps = steps_of(product), each = block_steps(step);
  const Tile a = left_rows(worker, step, block.row, block.rows);
  const Tile bias = step.addend ? view_of(worker, *step.addend, block) : Tile{};

  const Tile c = product_home(worker, step, block);

  Multiplication m{};
  m.a_stride = a.stride;
  m.b_stride = kPanel;
  m.hints = &worker.hints;
  m.c_stride = c.stride;
  m.panels = ceil_div(block.cols, kPanel);
  for (Index first = 0; first < steps; first += each) {
    const bool last = first + each >= steps;
    m.steps = std::min(each, steps - first);
    const float* ahead = nullptr;
    if (product.format == Format::kComputed) {
      m.b = worker.scratch + step.b_at;
      m.panel_stride = m.steps * kPanel;
      pack(worker, step.b, {block.row / product.m * product.k + first, m.steps, block.col, block.cols},
           worker.scratch + step.b_at);
    } else if (is_narrow(product.format)) {
      m.b = worker.scratch + step.b_at;
      m.panel_stride = widen(worker, step, block, first, m.steps) * kPanel;
    } else {
      m.b = packed_weights(worker, step, block.col, first);
      m.panel_stride = panel_steps(step) * kPanel;
      ahead = last ? first_weights(worker, step, next) : m.b + each * kPanel;
    }

    const Tile addend = first ? c : bias;
    const Index ahead_bytes =
        ahead ? ceil_div(each * kPanel * Index{sizeof(float)}, block.rows) : 0;  // for each row
    for (Index row = 0; row < block.rows; row += m.rows) {
      m.rows = epilogue_rows(block.rows - row);
      m.a = a.data + row * a.stride + first * words_per_step;
      m.c = const_cast<float*>(c.data) + row * c.stride;
      m.addend = addend.data ? addend.data + row * addend.stride : nullptr;
      m.addend_stride = addend.stride;
      m.ahead = reinterpret_cast<uintptr_t>(ahead) + row * ahead_bytes;
      m.ahead_bytes = m.rows * ahead_bytes;
      worker.hints.taken = worker.hints.count = 0;
      const Block part{block.row + row, m.rows, block.col, block.cols};
      if (is_narrow(product.format)) {
        hint_narrow(worker, last ? next : Upcoming{&step, block.col}, last ? 0 : first + each,
                    row / kEpilogueRows,
                    std::max<Index>(1, ceil_div(block.rows - kMaxEpilogueRows, kEpilogueRows) + 1));
      }
      if (step.rows > kFewRows && last) hint_epilogue(worker, step, part);
      if (step.rows > kFewRows && !last && first == 0 && c.data != worker.scratch + step.c_at)
        hint(worker, step.code[0].stores[0], part);
      multiply(m);
      if (last) run_epilogue(worker, step, part, {m.c, c.stride, false}, row);
    }
  }
}

}  // namespace

Tile product_home(const Worker& worker, const TiledStep& step, const Block& block) {
  const std::vector<Access>& stores = step.code[0].stores;
  const Tile home = stores.empty() || block.cols % kPanel ? Tile{} : view_of(worker, stores[0], block);
  return home.data ? home : Tile{worker.scratch + step.c_at, kBlockCols, false};
}

void run_epilogue(Worker& worker, const TiledStep& step, const Block& part, const Tile& product, Index row) {
  float* const spare = worker.scratch + step.c_at + row * kBlockCols;
  if (product.data != spare && step.code.size() == 1 && step.code[0].stores.size() == 1) return;
  worker.registers[0] = product;
  run_code(worker, step, step.code.size(), part, spare);
}

void run_matmul(Worker& worker, const TiledStep& step, const Block& task, Upcoming after) {
  worker.kept_for(step);
  // The step's rows decide and not the task's, so that the number of threads changes no result.
  const bool as_stored = is_narrow(step.product.format) &&
                         (step.quantization.rounding != Rounding::kNone || step.rows <= kMaxUnwidenedRows);
  for (Index col = task.col, end = task.col + task.cols; col < end; col += kBlockCols) {
    const Upcoming next = col + kBlockCols < end ? Upcoming{&step, col + kBlockCols} : after;
    (as_stored ? run_narrow_block : run_block)(
        worker, step, {task.row, task.rows, col, std::min(kBlockCols, end - col)}, next);
  }
}

}  // namespace fusematch
