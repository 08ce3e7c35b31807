// Runs a fused model with onnxruntime's C++ API, on inputs of all ones, and prints the start of each output.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <iostream>
#include <stdexcept>
#include <vector>

namespace {

constexpr int64_t kDynamicSize = 4;  // for axes that the model leaves open
constexpr size_t kPrinted = 8;

template <class T>
void fill_with_ones(Ort::Value& tensor) {
  std::fill_n(tensor.GetTensorMutableData<T>(), tensor.GetTensorTypeAndShapeInfo().GetElementCount(), T(1));
}

Ort::Value ones_like(const Ort::TypeInfo& declared, OrtAllocator* allocator) {
  const auto info = declared.GetTensorTypeAndShapeInfo();
  std::vector<int64_t> shape = info.GetShape();
  std::replace(shape.begin(), shape.end(), int64_t{-1}, kDynamicSize);
  Ort::Value tensor = Ort::Value::CreateTensor(allocator, shape.data(), shape.size(), info.GetElementType());
  switch (info.GetElementType()) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT:
      fill_with_ones<float>(tensor);
      break;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64:
      fill_with_ones<int64_t>(tensor);
      break;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32:
      fill_with_ones<int32_t>(tensor);
      break;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL:
      fill_with_ones<bool>(tensor);
      break;
    default:
      throw std::runtime_error("this example feeds only float32, int64, int32 and bool");
  }
  return tensor;
}

void print(const char* name, const Ort::Value& tensor) {
  const auto info = tensor.GetTensorTypeAndShapeInfo();
  const std::vector<int64_t> shape = info.GetShape();
  std::cout << name << " [";
  for (size_t i = 0; i < shape.size(); ++i) std::cout << (i ? ", " : "") << shape[i];
  std::cout << "]:";
  if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) {
    const float* numbers = tensor.GetTensorData<float>();
    for (size_t i = 0; i < std::min(kPrinted, info.GetElementCount()); ++i) std::cout << ' ' << numbers[i];
  }
  std::cout << '\n';
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 3) {
    std::cerr << "usage: run_fused LIBFUSEMATCH MODEL.onnx\n";
    return 2;
  }
  Ort::Env environment;
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(arguments[1]);  // the one line that fusematch needs
  Ort::Session session(environment, arguments[2], options);

  Ort::AllocatorWithDefaultOptions allocator;
  Ort::IoBinding binding(session);
  for (size_t i = 0; i < session.GetInputCount(); ++i) {
    binding.BindInput(session.GetInputNameAllocated(i, allocator).get(),
                      ones_like(session.GetInputTypeInfo(i), allocator));
  }
  for (size_t i = 0; i < session.GetOutputCount(); ++i) {
    binding.BindOutput(session.GetOutputNameAllocated(i, allocator).get(), allocator.GetInfo());
  }
  session.Run(Ort::RunOptions(), binding);

  const std::vector<std::string> names = binding.GetOutputNames();
  const std::vector<Ort::Value> outputs = binding.GetOutputValues();
  for (size_t i = 0; i < names.size(); ++i) print(names[i].c_str(), outputs[i]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
