// The entry points of the shared library: one custom op, under a numbered family of names.
#include <array>
#include <climits>
#include <map>
#include <optional>
#include <string>

#include "cpu/executor.h"
#include "cpu/isa/choose.h"
#include "graph/lock.h"
#include "ort/api.h"
#include "ort/pin.h"
#include "program/error.h"

namespace fusematch {
namespace {

using ort::Api;
using ort::Status;

constexpr const char* kRegistered = "fusematch.registered";
constexpr size_t kFamilySize = 128;  // as in matcher/export/functions.py

void check(const Api& api, Status* status) {
  if (!status) return;
  const Error error(api.GetErrorMessage(status));
  api.ReleaseStatus(status);
  throw error;
}

// No exception may cross the C API.
template <class Body>
Status* guarded(const Api& api, Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::bad_alloc&) {
    return api.CreateStatus(ort::kInvalidArgument, "fusematch: out of memory");
  } catch (const std::exception& error) {
    return api.CreateStatus(ort::kInvalidArgument, (std::string("fusematch: ") + error.what()).c_str());
  }
}

Type describe(const Api& api, const ort::Value* value, Shape* shape) {
  int is_tensor = 0, type = 0;
  if (value) check(api, api.IsTensor(value, &is_tensor));
  require(is_tensor, "an input or output is absent or not a tensor");
  ort::TensorInfo* info = nullptr;
  check(api, api.GetTensorTypeAndShape(value, &info));
  auto release = [&api](ort::TensorInfo* owned) { api.ReleaseTensorTypeAndShapeInfo(owned); };
  const std::unique_ptr<ort::TensorInfo, decltype(release)> owner(info, release);
  check(api, api.GetTensorElementType(info, &type));
  if (size_t rank = 0; shape) {
    check(api, api.GetDimensionsCount(info, &rank));
    shape->resize(rank);
    check(api, api.GetDimensions(info, shape->data(), rank));
  }
  return static_cast<Type>(type);
}

void* data_of(const Api& api, ort::Value* value) {
  void* data = nullptr;
  check(api, api.GetTensorMutableData(value, &data));
  return data;
}

void read(const Api& api, const ort::Value* value, Tensor& tensor) {
  tensor.type = describe(api, value, &tensor.shape);
  tensor.data = data_of(api, const_cast<ort::Value*>(value));
}

// By input. They last as long as the session, and asking for each on every run would slow a short node.
using Constants = std::vector<std::optional<Tensor>>;

Constants constants_of(const Api& api, const ort::KernelInfo* info) {
  size_t count = 0;
  check(api, api.KernelInfo_GetInputCount(info, &count));
  Constants constants(count);
  for (size_t i = 0; i < count; ++i) {
    int is_constant = 0;
    const ort::Value* value = nullptr;
    check(api, api.KernelInfoGetConstantInput_tensor(info, i, &is_constant, &value));
    if (is_constant) read(api, value, constants[i].emplace());
  }
  return constants;
}

class OrtHost final : public Host {
 public:
  OrtHost(const Api& api, const Constants& constants, ort::Context* context)
      : api_(api), constants_(constants), context_(context) {}

  size_t input_count() override {
    size_t count = 0;
    check(api_, api_.KernelContext_GetInputCount(context_, &count));
    return count;
  }

  size_t output_count() override {
    size_t count = 0;
    check(api_, api_.KernelContext_GetOutputCount(context_, &count));
    return count;
  }

  void read_input(size_t number, Tensor& tensor) override {
    if (number < constants_.size() && constants_[number]) {
      tensor = *constants_[number];
      return;
    }
    const ort::Value* value = nullptr;
    check(api_, api_.KernelContext_GetInput(context_, number, &value));
    read(api_, value, tensor);
  }

  void* make_output(size_t number, Type type, const Shape& shape) override {
    ort::Value* value = nullptr;
    check(api_, api_.KernelContext_GetOutput(context_, number, shape.data(), shape.size(), &value));
    require(describe(api_, value, nullptr) == type,
            "an output's element type is not that of the kernel program");
    return data_of(api_, value);
  }

  void parallel(size_t count, void (*function)(void*, size_t), void* data) override {
    check(api_, api_.KernelContext_ParallelFor(context_, function, count, size_t{0}, data));
  }

 private:
  const Api& api_;
  const Constants& constants_;
  ort::Context* context_;
};

struct Kernel {
  Api api;
  Constants constants;
  Executor executor;
};

std::shared_ptr<PlanCache> plans_of(const Api& api, const ort::KernelInfo* info) {
  int64_t version = 0;
  size_t size = 0;
  check(api, api.KernelInfoGetAttribute_int64(info, "version", &version));
  check(api, api.KernelInfoGetAttribute_string(info, "program", nullptr, &size));
  std::string text(size, '\0');
  check(api, api.KernelInfoGetAttribute_string(info, "program", text.data(), &size));
  if (!text.empty()) text.pop_back();  // the size counts a final null
  return PlanCache::of(version, text);
}

struct NamedOp : ort::CustomOp {
  std::string name;
};

// Any number of inputs and outputs, of any types: the program says which, and each run checks them.
ort::CustomOp fused_op() {
  using Op = const ort::CustomOp*;
  ort::CustomOp op{};
  op.version = ort::kApiVersion;
  op.GetName = [](Op self) { return static_cast<const NamedOp*>(self)->name.c_str(); };
  op.GetExecutionProviderType = [](Op) { return "CPUExecutionProvider"; };
  op.GetInputType = op.GetOutputType = [](Op, size_t) { return ort::kAnyType; };
  op.GetInputTypeCount = op.GetOutputTypeCount = [](Op) { return size_t{1}; };
  op.GetInputCharacteristic = op.GetOutputCharacteristic = [](Op, size_t) { return ort::kVariadic; };
  op.GetInputMemoryType = [](Op, size_t) { return ort::kDefaultMemory; };
  op.GetVariadicInputMinArity = op.GetVariadicOutputMinArity = op.GetStartVersion = [](Op) { return 1; };
  op.GetVariadicInputHomogeneity = op.GetVariadicOutputHomogeneity = [](Op) { return 0; };
  op.GetEndVersion = [](Op) { return INT_MAX; };
  op.CreateKernelV2 = [](Op, void (*const* table)(), const ort::KernelInfo* info, void** kernel) {
    const Api api{table};
    return guarded(api, [&] {
      *kernel = new Kernel{api, constants_of(api, info), {plans_of(api, info), active_instruction_set()}};
    });
  };
  op.KernelComputeV2 = [](void* state, ort::Context* context) {
    Kernel& kernel = *static_cast<Kernel*>(state);
    OrtHost host(kernel.api, kernel.constants, context);
    return guarded(kernel.api, [&] { kernel.executor.run(host); });
  };
  op.KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  return op;
}

// Sessions keep pointers to the domain and its ops, so these last as long as the library.
ort::Domain* domain_for(const Api& api) {
  const auto lock = library_lock();
  static std::array<NamedOp, kFamilySize> family;
  static std::map<const void*, ort::Domain*> domains;  // a process may hold several copies of onnxruntime
  if (auto found = domains.find(api.table); found != domains.end()) return found->second;
  ort::Domain* domain = nullptr;
  check(api, api.CreateCustomOpDomain("fusematch", &domain));
  for (size_t i = 0; i < kFamilySize; ++i) {
    if (family[i].name.empty()) family[i] = {fused_op(), "Fused" + std::to_string(i)};
    check(api, api.CustomOpDomain_Add(domain, &family[i]));
  }
  return domains[api.table] = domain;
}

}  // namespace
}  // namespace fusematch

#ifdef _WIN32
#define FUSEMATCH_EXPORT extern "C" __declspec(dllexport)
#else
#define FUSEMATCH_EXPORT extern "C" __attribute__((visibility("default")))
#endif

FUSEMATCH_EXPORT fusematch::ort::Status* RegisterCustomOps(fusematch::ort::SessionOptions* options,
                                                           const fusematch::ort::ApiBase* base) {
  using namespace fusematch;
  pin_library();
  const Api api{base->GetApi(ort::kApiVersion)};
  if (!api.table)
    return Api{base->GetApi(1)}.CreateStatus(ort::kInvalidArgument, "fusematch: onnxruntime is too old");
  return guarded(api, [&] {
    active_instruction_set();
    int registered = 0;  // onnxruntime refuses options that hold a domain twice
    check(api, api.HasSessionConfigEntry(options, kRegistered, &registered));
    if (registered) return;
    check(api, api.AddCustomOpDomain(options, domain_for(api)));
    check(api, api.AddSessionConfigEntry(options, kRegistered, "1"));
  });
}

// For `match plan`. The watcher is called on the thread that runs the node.
FUSEMATCH_EXPORT void fusematch_watch_plans(void (*watcher)(const char*)) {
  fusematch::PlanCache::watch(watcher);
}

// Best first, with ", " between them.
FUSEMATCH_EXPORT const char* fusematch_instruction_sets() {
  return fusematch::available_instruction_set_names().c_str();
}
