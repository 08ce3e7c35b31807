// Prints the plan of the program on stdin, with only the planner linked in.
//
//   print_plan THREADS SHAPE...    a shape is its sizes, with "x" between them
#include <iostream>
#include <iterator>
#include <sstream>

#include "graph/describe.h"
#include "program/error.h"

using namespace fusematch;

int main(int count, char** arguments) try {
  const Program program = decode(kFormatVersion, std::string(std::istreambuf_iterator<char>(std::cin), {}));
  require(count == 2 + int(program.inputs.size()), "give the threads, and a shape for each input");
  std::vector<Tensor> inputs;
  for (Type type : program.inputs) {
    std::istringstream sizes(arguments[2 + inputs.size()]);
    Shape& shape = inputs.emplace_back(Tensor{type, {}, nullptr}).shape;
    for (std::string size; std::getline(sizes, size, 'x');) shape.push_back(std::stoll(size));
  }
  std::cout << describe(make_plan(program, inputs, std::stoll(arguments[1])));
} catch (const Error& error) {
  std::cout << "error: " << error.what() << "\n";
}
