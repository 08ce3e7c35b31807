cmake_minimum_required(VERSION 3.18)
project(fusematch LANGUAGES NONE)

# conda's compilers record their own folder.
set(remove_rpath [[
  file(GLOB library "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/matcher/runtime/*.so")
  if(library)
    file(RPATH_REMOVE FILE "${library}")
  endif()
]])

install(DIRECTORY rules/ DESTINATION matcher/rules FILES_MATCHING PATTERN "*.fuse")
if(FUSEMATCH_PREBUILT)  # by platforms/wheels.mk
  install(PROGRAMS ${FUSEMATCH_PREBUILT} DESTINATION matcher/runtime)
  install(CODE ${remove_rpath})
  return()
endif()

enable_language(CXX)
if(MSVC)
  message(FATAL_ERROR "The kernels need GCC or Clang. Install a wheel, or see docs/installing.md.")
endif()

option(FUSEMATCH_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)
include(CheckCXXCompilerFlag)
include(CheckLinkerFlag)

# The kernels say where they fuse a multiply and an add; the compiler must not choose.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno $<$<BOOL:${FUSEMATCH_WERROR}>:-Werror>)
if(WIN32 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # There GCC aligns the stack to 16 bytes only, yet spills wider vectors as if they were aligned.
  add_compile_options(-Wa,-muse-unaligned-vector-move)
endif()

set(native ${CMAKE_CURRENT_SOURCE_DIR}/matcher/native)

# From a program and its shapes to a plan. This needs neither onnxruntime nor the kernels.
file(GLOB planning CONFIGURE_DEPENDS ${native}/program/*.cc ${native}/graph/*.cc)
add_library(planner OBJECT ${planning})
target_include_directories(planner PUBLIC ${native})

file(GLOB running CONFIGURE_DEPENDS ${native}/cpu/*.cc)
add_library(executor OBJECT ${running} ${native}/cpu/isa/choose.cc)
# Copying small structs as vectors defeats store forwarding, and the copy then waits for every earlier store.
target_compile_options(executor PRIVATE -fno-tree-slp-vectorize)
target_include_directories(executor PUBLIC ${native})
target_link_libraries(executor PUBLIC Threads::Threads)

# Each is compiled as one file, since the headers are most of the time.
# So the private names of its files must differ.
set_target_properties(planner executor PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# Only an instruction set's own file gets its flags, so the library loads on any CPU.
# The kernels are unrolled by hand: -O3 would only take longer.
function(add_instruction_set name)
  string(TOUPPER ${name} macro)
  target_sources(executor PRIVATE ${native}/cpu/isa/${name}.cc)
  target_compile_definitions(executor PRIVATE FUSEMATCH_${macro})
  set_source_files_properties(${native}/cpu/isa/${name}.cc PROPERTIES COMPILE_OPTIONS "-O2;${ARGN}"
                              SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# Only where the compiler knows the feature.
function(add_x86_extension name feature)
  check_cxx_compiler_flag(-m${feature} HAS_${name})
  if(HAS_${name})
    add_instruction_set(${name} ${ARGN} -m${feature})
  endif()
endfunction()

add_instruction_set(portable)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  # GCC 12 warns about the undefined vectors in its own AVX-512 header.
  set(avx512 -mfma -mavx512f -mavx512dq -mavx512bw -mavx512vl -Wno-uninitialized
             $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx2 ${avx2})
  add_instruction_set(avx512 ${avx512})
  add_x86_extension(avx_vnni avxvnni ${avx2})
  add_x86_extension(avx512_vnni avx512vnni ${avx512})
  add_x86_extension(avx512_bf16 avx512bf16 ${avx512})
  add_x86_extension(amx amx-tile ${avx512} -mavx512bf16 -mamx-int8 -mamx-bf16)
  add_instruction_set(amx_model ${avx2})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  add_instruction_set(neon)
  set(FUSEMATCH_DOT_FLAG -march=armv8.2-a+dotprod CACHE STRING "Lets the compiler use Arm's dot products")
  add_instruction_set(neon_dot ${FUSEMATCH_DOT_FLAG})
endif()

add_library(fusematch SHARED ${native}/ort/library.cc)
target_link_libraries(fusematch PRIVATE executor planner)
if(WIN32)
  target_link_options(fusematch PRIVATE -static)  # Windows has no copy of the compiler's runtime
elseif(NOT APPLE)
  target_link_options(fusematch PRIVATE -Wl,-z,nodelete)  # see ort/pin.h
  # With a hidden copy of the C++ runtime, the library needs none installed and clashes with none loaded.
  set(own_runtime -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL -Wl,-Bsymbolic
                  -Wl,--gc-sections)  # unused parts of it would ask for a newer glibc
  check_linker_flag(CXX "${own_runtime}" HAS_STATIC_RUNTIME)
  if(HAS_STATIC_RUNTIME)
    target_link_options(fusematch PRIVATE ${own_runtime})
  endif()
endif()

install(TARGETS fusematch LIBRARY DESTINATION matcher/runtime RUNTIME DESTINATION matcher/runtime)
install(CODE ${remove_rpath})
