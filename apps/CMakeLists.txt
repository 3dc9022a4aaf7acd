find_package(ZLIB REQUIRED)
# Its pkg-config file asks for a protobuf that its Debian package neither needs nor installs.
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)
find_library(SENTENCEPIECE_TRAIN_LIBRARY sentencepiece_train REQUIRED)
find_path(SENTENCEPIECE_INCLUDE_DIR sentencepiece_processor.h REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
find_package(LibArchive REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc i18n)

# Lines of text, and the scores that compare them.
add_library(lockstep_text STATIC)
lockstep_add_folders(lockstep_text text)
target_include_directories(lockstep_text PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(lockstep_text
  PUBLIC lockstep::lockstep
  PRIVATE fmt::fmt ICU::i18n ICU::uc LibArchive::LibArchive PkgConfig::xxhash ZLIB::ZLIB)

# All of translation that needs no tensors.
add_library(lockstep_nmt STATIC)
lockstep_add_folders(lockstep_nmt nmt nmt/data nmt/stored nmt/vocabulary)
target_include_directories(lockstep_nmt SYSTEM
  PRIVATE "${SENTENCEPIECE_INCLUDE_DIR}" "${PROTOZERO_INCLUDE_DIR}")
target_link_libraries(lockstep_nmt
  PUBLIC lockstep_text PkgConfig::xxhash
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json
          "${SENTENCEPIECE_TRAIN_LIBRARY}" "${SENTENCEPIECE_LIBRARY}")
lockstep_compile_as_units(lockstep_nmt)

# What shows a run to its user.
add_library(lockstep_watch STATIC)
lockstep_add_folders(lockstep_watch watch)
target_include_directories(lockstep_watch SYSTEM PRIVATE "${PROTOZERO_INCLUDE_DIR}")
target_link_libraries(lockstep_watch
  PUBLIC lockstep_text fmt::fmt
  PRIVATE Boost::headers nlohmann_json::nlohmann_json)
lockstep_compile_as_units(lockstep_watch)

# The command line and the config file.
find_package(cxxopts 3.1 CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
add_library(lockstep_flags STATIC)
lockstep_add_folders(lockstep_flags cli/flags)
target_link_libraries(lockstep_flags
  PUBLIC lockstep_text fmt::fmt
  PRIVATE cxxopts::cxxopts $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
lockstep_compile_as_units(lockstep_flags)
# Without std::regex, cxxopts compiles in a third of the time.
target_compile_definitions(lockstep_flags PRIVATE CXXOPTS_NO_REGEX)

if(NOT LOCKSTEP_TORCH)
  return()
endif()
find_package(OpenMP REQUIRED COMPONENTS CXX)
# The library itself is loaded when it is first needed.
find_path(DNNL_INCLUDE_DIR dnnl.h REQUIRED)

add_library(lockstep_simd STATIC)
lockstep_add_folders(lockstep_simd transformer/kernels/cpu/simd)
target_include_directories(lockstep_simd PRIVATE "${PROJECT_SOURCE_DIR}")
target_include_directories(lockstep_simd SYSTEM PRIVATE "${DNNL_INCLUDE_DIR}")
target_link_libraries(lockstep_simd PRIVATE lockstep::lockstep hwy::hwy ${CMAKE_DL_LIBS})
target_compile_definitions(lockstep_simd PRIVATE "${lockstep_unused_simd_targets}")
set_target_properties(lockstep_simd PROPERTIES UNITY_BUILD OFF)

add_library(lockstep_transformer STATIC)
lockstep_add_folders(lockstep_transformer
  transformer transformer/kernels transformer/kernels/reference
  transformer/kernels/cpu transformer/kernels/cpu/products)
target_link_libraries(lockstep_transformer
  PUBLIC lockstep_nmt
  PRIVATE lockstep::torch lockstep_simd)
lockstep_compile_as_units(lockstep_transformer)
set_target_properties(lockstep_transformer PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
# For at::parallel_for. The flag alone, without CMake's target, lets LibTorch's runtime be the one.
target_compile_options(lockstep_transformer PRIVATE ${OpenMP_CXX_FLAGS})
target_link_options(lockstep_transformer INTERFACE ${OpenMP_CXX_FLAGS})

if(LOCKSTEP_HAS_CUDA)
  # By its full name, which is all that PyTorch's wheels have, and from beside the runtime.
  cmake_path(GET CUDA_cudart_LIBRARY PARENT_PATH cuda_libraries)
  find_library(CUBLASLT_LIBRARY libcublasLt.so.${CUDAToolkit_VERSION_MAJOR}
               HINTS "${cuda_libraries}" REQUIRED)
  add_library(lockstep_cuda_kernels STATIC)
  lockstep_add_folders(lockstep_cuda_kernels transformer/kernels/cuda/device)
  target_include_directories(lockstep_cuda_kernels PRIVATE
    "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(lockstep_cuda_kernels PUBLIC CUDA::cudart "${CUBLASLT_LIBRARY}")
  target_link_libraries(lockstep_transformer PRIVATE lockstep_cuda_kernels)
  lockstep_add_folders(lockstep_transformer transformer/kernels/cuda)
else()
  target_sources(lockstep_transformer PRIVATE transformer/kernels/no_cuda/no_cuda.cpp)
endif()

# For a program that calls load_gpu_libraries, and so need not be linked to them.
add_library(lockstep_gpu_libraries OBJECT replica/gpu_libraries.cpp)
target_include_directories(lockstep_gpu_libraries PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(lockstep_gpu_libraries PRIVATE lockstep::lockstep ${CMAKE_DL_LIBS})
target_link_options(lockstep_gpu_libraries INTERFACE LINKER:--as-needed)
target_compile_definitions(lockstep_gpu_libraries
  PRIVATE LOCKSTEP_CUBLASLT_NAME="libcublasLt.so.${CUDAToolkit_VERSION_MAJOR}")
if(LOCKSTEP_HAS_CUDA)
  target_sources(lockstep_gpu_libraries PRIVATE replica/cublas_forwarders.cpp)
  target_link_libraries(lockstep_gpu_libraries PRIVATE CUDA::cudart)
endif()

add_executable(lockstep_replica_program replica/main.cpp replica/tensor_allocator.cpp)
set_target_properties(lockstep_replica_program PROPERTIES
  OUTPUT_NAME lockstep-replica LOADS_LIBTORCH_CUDA_ITSELF ON)
target_link_libraries(lockstep_replica_program
  PRIVATE lockstep_gpu_libraries lockstep_transformer lockstep::torch)

add_executable(lockstep_program)
add_dependencies(lockstep_program lockstep_replica_program)
lockstep_add_folders(lockstep_program cli cli/commands cli/train cli/translate)
set_target_properties(lockstep_program PROPERTIES OUTPUT_NAME lockstep)
target_link_libraries(lockstep_program PRIVATE
  lockstep_flags lockstep_nmt lockstep_watch nlohmann_json::nlohmann_json)
lockstep_compile_as_units(lockstep_program)
target_compile_definitions(lockstep_program PRIVATE LOCKSTEP_LIBTORCH_VERSION="${LibTorch_VERSION}")
install(TARGETS lockstep_program lockstep_replica_program COMPONENT gpu_bundle EXCLUDE_FROM_ALL)
install(TARGETS lockstep_program lockstep_replica_program COMPONENT command EXCLUDE_FROM_ALL)

if(LOCKSTEP_TESTS)
  add_subdirectory(examples)
  add_executable(machinery benchmarks/programs/machinery.cpp)
  target_include_directories(machinery PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(machinery PRIVATE lockstep::lockstep)
  add_executable(coordinator_load benchmarks/programs/coordinator_load.cpp)
  target_link_libraries(coordinator_load PRIVATE lockstep_nmt)
endif()

if(LOCKSTEP_TESTS AND LOCKSTEP_HAS_CUDA)
  add_library(null_cuda MODULE benchmarks/programs/null_cuda.cpp)
  set_target_properties(null_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
  target_include_directories(null_cuda PRIVATE "${PROJECT_SOURCE_DIR}")
  target_include_directories(null_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} "${NCCL_INCLUDE_DIR}")
  target_link_options(null_cuda PRIVATE "LINKER:-soname,libcuda.so.1")

  # It is apart from the program, because no file can include both fmt and LibTorch.
  add_library(bare_replica STATIC benchmarks/programs/bare_replica.cpp)
  target_link_libraries(bare_replica PRIVATE lockstep_replica CUDA::cudart NCCL::nccl)
  add_executable(gpu_update benchmarks/programs/gpu_update.cpp)
  target_link_libraries(gpu_update PRIVATE
    bare_replica lockstep_gpu_libraries lockstep_transformer lockstep::torch
    nlohmann_json::nlohmann_json)
  set_target_properties(gpu_update PROPERTIES LOADS_LIBTORCH_CUDA_ITSELF ON)
  target_compile_options(gpu_update PRIVATE -O0)
  add_dependencies(gpu_update null_cuda)
  install(TARGETS gpu_update COMPONENT gpu_bundle EXCLUDE_FROM_ALL)
endif()
