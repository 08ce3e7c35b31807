// The interpreter of row programs: each instruction is one vector loop over a block that stays in L1.
#include <algorithm>
#include <cmath>

#include "cpu/worker.h"

namespace fusematch {

namespace {

Index index_at(const Worker& worker, const Access& indices, Index row) {
  const Index offset = locate(indices.factors, row);
  if (indices.type == Type::kInt64) return *worker.at<int64_t>(indices, offset);
  if (indices.type == Type::kInt32) return *worker.at<int32_t>(indices, offset);
  float number;
  gather(worker, indices, {row, 1, 0, 1}, &number, 1);
  return std::abs(number) < float(kMaxElements) ? Index(number) : kMaxElements;
}

void look_up(Worker& worker, const Instruction& instruction, const Block& block, const Target& to) {
  const Operation& lookup = *instruction.operation;
  for (Index row = 0; row < block.rows; ++row) {
    Index entry = index_at(worker, instruction.settings[0], block.row + row);
    if (entry < -lookup.entries || entry >= lookup.entries) worker.bad_index = true, entry = 0;
    if (entry < 0) entry += lookup.entries;
    float* out = to.data + row * to.stride;
    if (lookup.weight.format == Format::kComputed) {
      gather(worker, instruction.settings[1], {entry, 1, block.col, block.cols}, out, to.stride);
    } else {
      read_column(worker, lookup.weight, entry, block.col, block.cols, out);
    }
  }
}

void note_range(const Worker& worker, const Instruction& instruction, const Block& block, const Tile& from) {
  float range[2];
  worker.kernels.range(from, block.rows, block.cols, range);
  for (int i = 0; i < 2; ++i) raise_cell(worker.at<uint32_t>(instruction.stores[0], i), range[i]);
}

void quantize(const Worker& worker, const Instruction& instruction, const Block& block, const Tile& from) {
  const Quantization& how = instruction.operation->quantization;
  const Grid grid = grid_at(worker, instruction.settings);
  how.quantize({how,
                from,
                worker.at(instruction.stores[0], block.row * how.stride),
                block.rows,
                block.col,
                block.cols,
                {grid.scale, grid.zero}});
}

}  // namespace

void run_code(Worker& worker, const RowProgram& step, size_t length, const Block& block, float* product) {
  using Kind = Instruction::Kind;
  const Block statistics{0, 1, block.row, block.rows};  // one number for each row, laid out as one row
  for (size_t i = 0; i < length; ++i) {
    const Instruction& instruction = step.code[i];
    const Block& own = instruction.per_row ? statistics : block;
    float* spare = product && instruction.temporary == 0
                       ? product
                       : worker.scratch + step.temporaries_at + instruction.temporary * step.temporary_size;
    Target target{spare, step.temporary_stride ? step.temporary_stride : padded(own.cols), own.rows,
                  own.cols};
    Tile& result = worker.registers[i];
    auto aim_at_home = [&] {
      const Tile home = instruction.stores.empty() ? Tile{} : view_of(worker, instruction.stores[0], own);
      if (home.data) target.data = const_cast<float*>(home.data), target.stride = home.stride;
    };

    if (instruction.kind == Kind::kRange || instruction.kind == Kind::kQuantize) {
      (instruction.kind == Kind::kRange ? note_range : quantize)(worker, instruction, block,
                                                                 worker.registers[instruction.operands[0]]);
      continue;
    }
    if (instruction.kind == Kind::kEncode) {
      for (const Access& store : instruction.stores)
        encode(worker, store, block, grid_at(worker, instruction.settings),
               worker.registers[instruction.operands[0]]);
      continue;
    }
    if (instruction.kind == Kind::kWindows && !instruction.operation->gives_register()) {
      write_points(worker, instruction, block);
      continue;
    }
    if (instruction.kind == Kind::kWindows) {
      aim_at_home();
      run_pool(worker, instruction, block, target);
      result = {target.data, target.stride, false};
    } else if (instruction.kind == Kind::kLookup) {
      look_up(worker, instruction, block, target);
      result = {target.data, target.stride, false};
    } else if (instruction.kind == Kind::kDecode) {
      aim_at_home();
      decode(worker, instruction.from, own, grid_at(worker, instruction.settings), target.data,
             target.stride);
      result = {target.data, target.stride, false};
    } else if (instruction.kind == Kind::kLoad && !instruction.spread && instruction.from.is_one_number()) {
      gather(worker, instruction.from, {0, 1, 0, 1}, spare, 1);
      result = {spare, 0, true};
    } else if (instruction.kind == Kind::kLoad) {
      result = instruction.spread ? Tile{} : view_of(worker, instruction.from, own);
      if (!result.data) result = fetch(worker, instruction.from, own, spare, target.stride);
    } else if (instruction.kind != Kind::kProduct) {
      aim_at_home();
      Tile operands[3];
      for (size_t position = 0; position < instruction.operands.size(); ++position) {
        const int source = instruction.operands[position];
        operands[position] = worker.registers[source];
        if (step.code[source].per_row && !instruction.per_row)
          operands[position] = {operands[position].data, 1, true};
      }
      if (instruction.kind == Kind::kMap) {
        worker.kernels.map[static_cast<int>(instruction.map)](operands, target);
      } else {
        worker.kernels.row[static_cast<int>(instruction.row)](
            operands[0], {target.data, target.stride, block.rows, block.cols}, instruction.parameter);
      }
      result = {target.data, target.stride, false};
    }

    for (const Access& store : instruction.stores) {
      if (view_of(worker, store, own).data != result.data) scatter(worker, store, own, result);
    }
  }
}

void run_rows(Worker& worker, const RowsStep& step, const Block& task) {
  for (Index row = 0; row < task.rows; row += step.block_rows) {
    for (Index col = 0; col < task.cols; col += step.block_cols) {
      const Block block{task.row + row, std::min(step.block_rows, task.rows - row), task.col + col,
                        std::min(step.block_cols, task.cols - col)};
      run_code(worker, step, step.code.size(), block, nullptr);
    }
  }
}

}  // namespace fusematch
