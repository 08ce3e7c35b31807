// Prints the plan of the program on stdin, with only the planner linked in.
//
//   print_plan THREADS TILE SHAPE...    the tile is a shape too. A shape is its sizes, with "x" between them
#include <iostream>
#include <iterator>
#include <sstream>

#include "graph/describe.h"
#include "program/error.h"

using namespace fusematch;

namespace {

Shape shape_in(const char* text) {
  Shape shape;
  std::istringstream sizes(text);
  for (std::string size; std::getline(sizes, size, 'x');) shape.push_back(std::stoll(size));
  return shape;
}

// Descriptors without functions. The tile is rows, columns, and the multiple of rows that it wants.
InstructionSet set_with_tile(const Shape& tile) {
  InstructionSet set{"described", {}, {}};
  set.kernels.tile_rows = tile[0];
  for (Format format : {Format::kComputed, Format::kFloat32}) {
    ProductKernel kernel{"any rows", format, Activation::kFloat, tile[0], tile[1], nullptr,
                         [](Index blocks, Index block) { return blocks * block; }};
    kernel.row_multiple = tile[2];
    set.products.push_back(kernel);
    kernel.name = "one row";
    kernel.suits = [](const ProductFacts& product) { return product.m == 1; };
    set.products.insert(set.products.begin(), kernel);
  }
  return set;
}

}  // namespace

int main(int count, char** arguments) try {
  const Program program = decode(kFormatVersion, std::string(std::istreambuf_iterator<char>(std::cin), {}));
  require(count == 3 + int(program.inputs.size()), "give the threads, the tile, and a shape for each input");
  std::vector<Tensor> inputs;
  for (Type type : program.inputs) {
    inputs.push_back({type, shape_in(arguments[3 + inputs.size()]), nullptr});
  }
  const InstructionSet set = set_with_tile(shape_in(arguments[2]));
  std::cout << describe(make_plan(program, inputs, set, std::stoll(arguments[1])));
} catch (const Error& error) {
  std::cout << "error: " << error.what() << "\n";
}
