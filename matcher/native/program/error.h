// The one failure: something in a model, or fed to it, that cannot be run.
#pragma once

#include <stdexcept>

namespace fusematch {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require(bool condition, const char* otherwise) {
  if (!condition) throw Error(otherwise);
}

}  // namespace fusematch
