// A session may outlive the options that loaded the library, and onnxruntime unloads it with them.
#pragma once

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#elif defined(__APPLE__)
#include <dlfcn.h>
#endif

namespace fusematch {

// Keeps the library loaded until the process ends. On Linux the linker sees to that.
inline void pin_library() {
  [[maybe_unused]] static const char inside = 0;
#if defined(_WIN32)
  HMODULE module = nullptr;
  GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, &inside, &module);
#elif defined(__APPLE__)
  if (Dl_info found; dladdr(&inside, &found)) dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
#endif
}

}  // namespace fusematch
