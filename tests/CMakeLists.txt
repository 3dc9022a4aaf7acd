find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

set(stand_in_program "")
if(LOCKSTEP_HAS_CUDA)
  set(stand_in_program "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/stand_in_tests")
endif()

# With HAS_GPU_TESTS, the tests whose names begin with "Gpu" get the label gpu.
function(lockstep_add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "HAS_GPU_TESTS" "" "FOLDERS;SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  lockstep_add_folders(${name} ${arg_FOLDERS})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock)
  target_compile_definitions(${name} PRIVATE
    STAND_IN_PROGRAM="${stand_in_program}" FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
  # Tests run for milliseconds and compile for minutes, so they are not worth optimizing.
  target_compile_options(${name} PRIVATE -O0)

  set(discovery DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 NO_PRETTY_VALUES)
  gtest_discover_tests(${name} ${discovery} TEST_FILTER "-Gpu*")
  if(arg_HAS_GPU_TESTS)
    gtest_discover_tests(${name} ${discovery} TEST_FILTER "Gpu*" PROPERTIES LABELS gpu)
    install(TARGETS ${name} COMPONENT gpu_bundle EXCLUDE_FROM_ALL)
  endif()
endfunction()

lockstep_add_tests(futures_tests FOLDERS futures LIBRARIES lockstep_futures rapidcheck)

# Built once, and linked with CUDA or with its stand-in.
add_library(regression_model OBJECT support/regression_extensions.cpp support/regression_model.cpp)
target_link_libraries(regression_model PUBLIC lockstep_futures PRIVATE GTest::gmock)

lockstep_add_tests(core_tests HAS_GPU_TESTS
  FOLDERS
    replica/backend replica/gradient replica/sync
    src/checkpoint src/coordinator src/scaling src/reporting src/trainer src/verify
  SOURCES support/regression.cpp
  LIBRARIES
    regression_model lockstep::lockstep lockstep_replica nlohmann_json::nlohmann_json rapidcheck)
target_link_options(core_tests PRIVATE "LINKER:--wrap=write,--wrap=fsync,--wrap=rename")
lockstep_compile_as_units(core_tests)

if(LOCKSTEP_HAS_CUDA)
  find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS context)

  # Compiles .cu files as they are for the emulator. An access that a GPU would find misaligned traps.
  function(lockstep_emulate name)
    add_library(${name} OBJECT ${ARGN})
    set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
    set_target_properties(${name} PROPERTIES UNITY_BUILD OFF)
    target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/include")
    target_include_directories(${name} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
    target_compile_options(${name} PRIVATE
      -include "${CMAKE_CURRENT_SOURCE_DIR}/emulator/cuda_on_host.hpp" -O2 -fno-strict-aliasing
      -fsanitize=alignment -fsanitize-undefined-trap-on-error -Wno-unknown-pragmas)
  endfunction()
  lockstep_emulate(emulated_replica_kernels ../replica/backend/cuda/kernels.cu)

  add_library(stand_in OBJECT
    emulator/fibres.cpp
    stand_in/cuda_runtime.cpp
    stand_in/fabric.cpp
    stand_in/gpu.cpp
    stand_in/launch.cpp
    stand_in/nccl.cpp
    stand_in/rank.cpp)
  target_link_libraries(stand_in PUBLIC lockstep_futures Boost::context)
  target_sources(stand_in INTERFACE $<TARGET_OBJECTS:emulated_replica_kernels>)
  target_include_directories(stand_in SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} "${NCCL_INCLUDE_DIR}")
  target_compile_options(stand_in PRIVATE -O2)

  # Also the program of the replicas that run over the stand-in. It takes the bare archive of the
  # back end, without the real libraries, so that a call which the stand-in lacks does not link.
  lockstep_add_tests(stand_in_tests
    SOURCES stand_in/strictness_test.cpp
    LIBRARIES stand_in $<TARGET_FILE:lockstep_replica> regression_model hwy::hwy PkgConfig::xxhash)
  add_dependencies(stand_in_tests lockstep_replica)
  target_include_directories(regression_model SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(regression_model PRIVATE LOCKSTEP_HAS_CUDA)
  target_sources(core_tests PRIVATE replica/backend/cuda/cuda_test.cpp)
  add_dependencies(core_tests stand_in_tests)
endif()

if(LOCKSTEP_TORCH)
  lockstep_add_tests(torch_tests HAS_GPU_TESTS FOLDERS src/torch LIBRARIES lockstep::torch)
  lockstep_compile_as_units(torch_tests)
endif()

if(LOCKSTEP_APPS)
  find_package(LibArchive REQUIRED)
  add_library(fuzz_targets STATIC fuzz/app_targets.cpp fuzz/targets.cpp support/text_files.cpp)
  target_link_libraries(fuzz_targets
    PUBLIC lockstep_nmt lockstep_watch
    PRIVATE lockstep_flags lockstep_futures LibArchive::LibArchive nlohmann_json::nlohmann_json)
  target_compile_definitions(fuzz_targets PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
  target_compile_options(fuzz_targets PRIVATE -O1)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    add_executable(fuzzer EXCLUDE_FROM_ALL fuzz/fuzzer.cpp)
    target_link_libraries(fuzzer PRIVATE fuzz_targets)
    target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  endif()

  lockstep_add_tests(nmt_tests
    FOLDERS apps/text apps/nmt apps/watch
    SOURCES fuzz/targets_test.cpp fuzz/text_test.cpp
    LIBRARIES fuzz_targets GTest::gtest_main)
endif()

if(LOCKSTEP_APPS AND LOCKSTEP_TORCH)
  lockstep_add_tests(transformer_tests HAS_GPU_TESTS
    FOLDERS apps/transformer
    SOURCES apps/transformer/kernels/cpu_kernels_test.cpp
    LIBRARIES lockstep_transformer lockstep::torch hwy::hwy)
  lockstep_compile_as_units(transformer_tests)

  lockstep_add_tests(portable_tests
    FOLDERS portable
    LIBRARIES lockstep_simd lockstep_replica hwy::hwy GTest::gtest_main)
  lockstep_compile_as_units(portable_tests)
endif()

if(LOCKSTEP_APPS AND LOCKSTEP_TORCH AND LOCKSTEP_HAS_CUDA)
  target_sources(transformer_tests PRIVATE apps/transformer/kernels/gpu_kernels_test.cpp)

  get_target_property(kernel_files lockstep_cuda_kernels SOURCES)
  list(FILTER kernel_files INCLUDE REGEX "\\.cu$")
  lockstep_emulate(emulated_model_kernels ${kernel_files})
  lockstep_add_tests(stand_in_model_tests
    SOURCES
      apps/transformer/kernels/gpu_kernels_test.cpp
      emulator/cublas.cpp
      emulator/flash_attention.cpp
      stand_in/training_test.cpp
    LIBRARIES emulated_model_kernels stand_in lockstep_transformer lockstep::torch)
  lockstep_compile_as_units(stand_in_model_tests)
  target_compile_definitions(stand_in_model_tests PRIVATE LOCKSTEP_EMULATED)
  target_link_options(stand_in_model_tests PRIVATE
    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/emulator/hidden.map")
endif()
