find_package(Threads REQUIRED)
find_package(PkgConfig)
find_package(Boost 1.81 CONFIG)
find_package(fmt 9 CONFIG)
find_package(hwy 1.0 CONFIG)
find_package(nlohmann_json 3.11 CONFIG)
find_package(OpenSSL 3)
pkg_check_modules(xxhash IMPORTED_TARGET libxxhash)
# The library itself is loaded when it is first needed.
find_path(GLOO_INCLUDE_DIR gloo/transport/tcp/attr.h)
if(NOT (Boost_FOUND AND fmt_FOUND AND hwy_FOUND AND nlohmann_json_FOUND AND OpenSSL_FOUND
        AND xxhash_FOUND AND GLOO_INCLUDE_DIR))
  message(FATAL_ERROR "A library that Lockstep needs is missing or too old. On Debian 12, run:\n"
    " sudo apt-get install g++ pkgconf libboost1.81-dev libfmt-dev libhwy-dev libxxhash-dev "
    "nlohmann-json3-dev libssl-dev libgloo-dev")
endif()

if(LOCKSTEP_TORCH)
  find_package(LibTorch 2.11 REQUIRED)
endif()

set(LOCKSTEP_HAS_CUDA OFF)
if(LOCKSTEP_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
      # The newest also goes in as PTX, for later cards.
      execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --list-gpu-code OUTPUT_VARIABLE known)
      if(known MATCHES "sm_120")
        set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90-real 100-real 120)
      else()
        set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
      endif()
    endif()
    # LibTorch loads the shared runtime, and a process should hold only one.
    set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
    # CMake 3.25 cannot ask nvcc for C++20.
    set(CMAKE_CUDA_STANDARD 17)
    enable_language(CUDA)
    find_package(CUDAToolkit 12)
    find_package(NCCL)
  endif()
  if(CUDAToolkit_FOUND AND NCCL_FOUND)
    set(LOCKSTEP_HAS_CUDA ON)
  elseif(NOT LOCKSTEP_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "LOCKSTEP_CUDA is ON, which needs nvcc 12 or newer and NCCL. "
                        "Set CMAKE_CUDA_COMPILER and NCCL_ROOT.")
  else()
    message(WARNING "nvcc 12 or newer, or NCCL, was not found, so this build trains on the CPU "
                    "only. Set CMAKE_CUDA_COMPILER and NCCL_ROOT, or LOCKSTEP_CUDA=OFF.")
  endif()
endif()
message(STATUS "Lockstep's CUDA back end: ${LOCKSTEP_HAS_CUDA}")
