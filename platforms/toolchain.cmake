# Builds the library for SYSTEM, with the compiler that wheels.mk has put in TOOLS.
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES SYSTEM TOOLS)
string(REGEX REPLACE ".*-" "" CMAKE_SYSTEM_PROCESSOR ${SYSTEM})

if(SYSTEM MATCHES "^linux")
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_CXX_COMPILER ${TOOLS}/bin/${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-g++)
elseif(SYSTEM MATCHES "^windows")
  set(CMAKE_SYSTEM_NAME Windows)
  set(CMAKE_CXX_COMPILER ${TOOLS}/bin/x86_64-w64-mingw32-g++)
else()
  set(CMAKE_SYSTEM_NAME Darwin)
  set(CMAKE_CXX_COMPILER ${TOOLS}/ziglang/zig c++ -target aarch64-macos.14.0)
  set(CMAKE_INSTALL_NAME_TOOL true)  # CMake insists on one, and nothing here is renamed
  set(FUSEMATCH_DOT_FLAG "" CACHE STRING "Apple's CPUs all have dot products")
endif()
set(CMAKE_SHARED_LINKER_FLAGS_INIT -s)
