// The few parts of onnxruntime's C API that the library uses.
//
// That API is an append-only table of function pointers, so a position in it never changes.
// tests/native holds these declarations against the real header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fusematch::ort {

constexpr uint32_t kApiVersion = 17;

struct Status;
struct SessionOptions;
struct Domain;
struct KernelInfo;
struct Context;
struct Value;
struct TensorInfo;
struct CustomOp;

constexpr int kInvalidArgument = 2;  // OrtErrorCode
constexpr int kAnyType = 0;          // ONNXTensorElementDataType
constexpr int kVariadic = 2;         // OrtCustomOpInputOutputCharacteristic
constexpr int kDefaultMemory = 0;    // OrtMemType

// position, name, result, parameters
#define FUSEMATCH_ORT_FUNCTIONS(X)                                                                   \
  X(0, CreateStatus, Status*, int, const char*)                                                      \
  X(2, GetErrorMessage, const char*, const Status*)                                                  \
  X(26, CreateCustomOpDomain, Status*, const char*, Domain**)                                        \
  X(27, CustomOpDomain_Add, Status*, Domain*, const CustomOp*)                                       \
  X(28, AddCustomOpDomain, Status*, SessionOptions*, Domain*)                                        \
  X(50, IsTensor, Status*, const Value*, int*)                                                       \
  X(51, GetTensorMutableData, Status*, Value*, void**)                                               \
  X(60, GetTensorElementType, Status*, const TensorInfo*, int*)                                      \
  X(61, GetDimensionsCount, Status*, const TensorInfo*, size_t*)                                     \
  X(62, GetDimensions, Status*, const TensorInfo*, int64_t*, size_t)                                 \
  X(65, GetTensorTypeAndShape, Status*, const Value*, TensorInfo**)                                  \
  X(86, KernelInfoGetAttribute_int64, Status*, const KernelInfo*, const char*, int64_t*)             \
  X(87, KernelInfoGetAttribute_string, Status*, const KernelInfo*, const char*, char*, size_t*)      \
  X(88, KernelContext_GetInputCount, Status*, const Context*, size_t*)                               \
  X(89, KernelContext_GetOutputCount, Status*, const Context*, size_t*)                              \
  X(90, KernelContext_GetInput, Status*, const Context*, size_t, const Value**)                      \
  X(91, KernelContext_GetOutput, Status*, Context*, size_t, const int64_t*, size_t, Value**)         \
  X(93, ReleaseStatus, void, Status*)                                                                \
  X(99, ReleaseTensorTypeAndShapeInfo, void, TensorInfo*)                                            \
  X(130, AddSessionConfigEntry, Status*, SessionOptions*, const char*, const char*)                  \
  X(230, KernelInfo_GetInputCount, Status*, const KernelInfo*, size_t*)                              \
  X(237, HasSessionConfigEntry, Status*, const SessionOptions*, const char*, int*)                   \
  X(249, KernelInfoGetConstantInput_tensor, Status*, const KernelInfo*, size_t, int*, const Value**) \
  X(274, KernelContext_ParallelFor, Status*, const Context*, void (*)(void*, size_t), size_t, size_t, void*)

struct Api {
  void (*const* table)();

#define FUSEMATCH_METHOD(position, name, Result, ...)                                \
  template <class... Arguments>                                                      \
  Result name(Arguments... arguments) const {                                        \
    return reinterpret_cast<Result (*)(__VA_ARGS__)>(table[position])(arguments...); \
  }
  FUSEMATCH_ORT_FUNCTIONS(FUSEMATCH_METHOD)
#undef FUSEMATCH_METHOD
};

struct ApiBase {
  void (*const* (*GetApi)(uint32_t version))();
};

struct CustomOp {
  uint32_t version;
  void* CreateKernel;
  const char* (*GetName)(const CustomOp*);
  const char* (*GetExecutionProviderType)(const CustomOp*);
  int (*GetInputType)(const CustomOp*, size_t);
  size_t (*GetInputTypeCount)(const CustomOp*);
  int (*GetOutputType)(const CustomOp*, size_t);
  size_t (*GetOutputTypeCount)(const CustomOp*);
  void* KernelCompute;
  void (*KernelDestroy)(void* kernel);
  int (*GetInputCharacteristic)(const CustomOp*, size_t);
  int (*GetOutputCharacteristic)(const CustomOp*, size_t);
  int (*GetInputMemoryType)(const CustomOp*, size_t);
  int (*GetVariadicInputMinArity)(const CustomOp*);
  int (*GetVariadicInputHomogeneity)(const CustomOp*);
  int (*GetVariadicOutputMinArity)(const CustomOp*);
  int (*GetVariadicOutputHomogeneity)(const CustomOp*);
  Status* (*CreateKernelV2)(const CustomOp*, void (*const* api)(), const KernelInfo*, void** kernel);
  Status* (*KernelComputeV2)(void* kernel, Context*);
  void* InferOutputShapeFn;
  int (*GetStartVersion)(const CustomOp*);
  int (*GetEndVersion)(const CustomOp*);
};

}  // namespace fusematch::ort
