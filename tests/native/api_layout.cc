// Compiles only if the library's own declarations agree with onnxruntime's header.
#include <onnxruntime_c_api.h>

#include <type_traits>

#include "ort/api.h"
#include "program/program.h"

namespace ours = fusematch::ort;

// Functions are called alike if their arguments are alike in number, size and kind.
template <class A, class B>
constexpr bool passed_alike() {
  if constexpr (std::is_void_v<A> || std::is_void_v<B>) {
    return std::is_same_v<A, B>;
  } else {
    return sizeof(A) == sizeof(B) && std::is_pointer_v<A> == std::is_pointer_v<B>;
  }
}

template <class R, class... A, class S, class... B>
constexpr bool called_alike(R (*)(A...), S (*)(B...)) {
  return passed_alike<R, S>() && (passed_alike<A, B>() && ...);
}

template <class F>
constexpr bool called_alike(F, void*) {
  return true;  // a slot that we leave null
}

#define CHECK_FUNCTION(position, name, Result, ...)                  \
  static_assert(offsetof(OrtApi, name) == position * sizeof(void*)); \
  static_assert(called_alike(decltype(OrtApi::name){}, static_cast<Result (*)(__VA_ARGS__)>(nullptr)));

namespace fusematch::ort {
FUSEMATCH_ORT_FUNCTIONS(CHECK_FUNCTION)
}

#define CHECK_FIELD(name)                                                       \
  static_assert(offsetof(OrtCustomOp, name) == offsetof(ours::CustomOp, name)); \
  static_assert(called_alike(decltype(OrtCustomOp::name){}, decltype(ours::CustomOp::name){}))

CHECK_FIELD(CreateKernel);
CHECK_FIELD(GetName);
CHECK_FIELD(GetExecutionProviderType);
CHECK_FIELD(GetInputType);
CHECK_FIELD(GetInputTypeCount);
CHECK_FIELD(GetOutputType);
CHECK_FIELD(GetOutputTypeCount);
CHECK_FIELD(KernelCompute);
CHECK_FIELD(KernelDestroy);
CHECK_FIELD(GetInputCharacteristic);
CHECK_FIELD(GetOutputCharacteristic);
CHECK_FIELD(GetInputMemoryType);
CHECK_FIELD(GetVariadicInputMinArity);
CHECK_FIELD(GetVariadicInputHomogeneity);
CHECK_FIELD(GetVariadicOutputMinArity);
CHECK_FIELD(GetVariadicOutputHomogeneity);
CHECK_FIELD(CreateKernelV2);
CHECK_FIELD(KernelComputeV2);
CHECK_FIELD(InferOutputShapeFn);
CHECK_FIELD(GetStartVersion);
CHECK_FIELD(GetEndVersion);

static_assert(offsetof(OrtApiBase, GetApi) == offsetof(ours::ApiBase, GetApi));
static_assert(ORT_INVALID_ARGUMENT == ours::kInvalidArgument);
static_assert(ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED == ours::kAnyType);
static_assert(INPUT_OUTPUT_VARIADIC == ours::kVariadic);
static_assert(OrtMemTypeDefault == ours::kDefaultMemory);

#define CHECK_TYPE(theirs, name) \
  static_assert(ONNX_TENSOR_ELEMENT_DATA_TYPE_##theirs == int(fusematch::Type::name))
CHECK_TYPE(FLOAT, kFloat);
CHECK_TYPE(UINT8, kUint8);
CHECK_TYPE(INT8, kInt8);
CHECK_TYPE(UINT16, kUint16);
CHECK_TYPE(INT16, kInt16);
CHECK_TYPE(INT32, kInt32);
CHECK_TYPE(INT64, kInt64);
CHECK_TYPE(BOOL, kBool);
CHECK_TYPE(UINT32, kUint32);
CHECK_TYPE(UINT64, kUint64);
CHECK_TYPE(BFLOAT16, kBfloat16);
