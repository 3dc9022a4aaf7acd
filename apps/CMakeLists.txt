find_package(ZLIB REQUIRED)
# Its pkg-config file asks for a protobuf that its Debian package neither needs nor installs.
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)
find_library(SENTENCEPIECE_TRAIN_LIBRARY sentencepiece_train REQUIRED)
find_path(SENTENCEPIECE_INCLUDE_DIR sentencepiece_processor.h REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

# Lines of text, and the scores that compare them.
add_library(lockstep_text STATIC
  text/bleu.cpp text/chrf.cpp text/input.cpp text/lines.cpp text/unicode.cpp)
target_include_directories(lockstep_text PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(lockstep_text
  PUBLIC lockstep::lockstep
  PRIVATE fmt::fmt PkgConfig::utf8proc ZLIB::ZLIB)

# All of translation that needs no tensors.
add_library(lockstep_nmt STATIC
  nmt/beam_search.cpp
  nmt/corpus.cpp
  nmt/corpus_cache.cpp
  nmt/jobs.cpp
  nmt/marian_config.cpp
  nmt/marian_weights.cpp
  nmt/model_config.cpp
  nmt/model_directory.cpp
  nmt/parallel_text.cpp
  nmt/token_batches.cpp
  nmt/translator.cpp
  nmt/vocabulary.cpp)
target_include_directories(lockstep_nmt SYSTEM PRIVATE "${SENTENCEPIECE_INCLUDE_DIR}")
target_link_libraries(lockstep_nmt
  PUBLIC lockstep_text PkgConfig::xxhash
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json
          "${SENTENCEPIECE_TRAIN_LIBRARY}" "${SENTENCEPIECE_LIBRARY}")
lockstep_compile_as_units(lockstep_nmt)

if(NOT LOCKSTEP_TORCH)
  return()
endif()
find_package(cxxopts 3.1 CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
# The library itself is loaded when it is first needed.
find_path(DNNL_INCLUDE_DIR dnnl.h REQUIRED)

add_library(lockstep_simd STATIC
  transformer/simd/attention.cpp
  transformer/simd/dropout.cpp
  transformer/simd/loss.cpp
  transformer/simd/product.cpp
  transformer/simd/rows.cpp)
target_include_directories(lockstep_simd PRIVATE "${PROJECT_SOURCE_DIR}")
target_include_directories(lockstep_simd SYSTEM PRIVATE "${DNNL_INCLUDE_DIR}")
target_link_libraries(lockstep_simd PRIVATE hwy::hwy ${CMAKE_DL_LIBS})
set_target_properties(lockstep_simd PROPERTIES UNITY_BUILD OFF)

add_library(lockstep_transformer STATIC
  transformer/cached_decoder.cpp
  transformer/cpu/attention.cpp
  transformer/cpu/dense.cpp
  transformer/cpu/embedding.cpp
  transformer/cpu/kernels.cpp
  transformer/factory.cpp
  transformer/fused_kernels.cpp
  transformer/kernel_check.cpp
  transformer/reference_kernels.cpp
  transformer/transformer.cpp)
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
  add_library(lockstep_cuda_kernels STATIC
    transformer/cuda/dropout.cu
    transformer/cuda/embedding.cu
    transformer/cuda/logits.cu
    transformer/cuda/mma_attention.cu
    transformer/cuda/plain_attention.cu
    transformer/cuda/product.cpp
    transformer/cuda/sublayer.cu)
  target_include_directories(lockstep_cuda_kernels PRIVATE
    "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(lockstep_cuda_kernels PUBLIC CUDA::cudart "${CUBLASLT_LIBRARY}")
  target_link_libraries(lockstep_transformer PRIVATE lockstep_cuda_kernels)
  target_sources(lockstep_transformer PRIVATE
    transformer/gpu/attention.cpp
    transformer/gpu/dense.cpp
    transformer/gpu/embedding.cpp
    transformer/gpu/kernels.cpp)
else()
  target_sources(lockstep_transformer PRIVATE transformer/gpu/no_cuda.cpp)
endif()

# What shows a run to its user.
add_library(lockstep_watch STATIC
  watch/chart.cpp
  watch/console.cpp
  watch/gpu_advice.cpp
  watch/progress_display.cpp
  watch/report_page.cpp
  watch/run_history.cpp
  watch/tensorboard.cpp)
target_link_libraries(lockstep_watch
  PUBLIC lockstep_text fmt::fmt
  PRIVATE Boost::headers nlohmann_json::nlohmann_json)
lockstep_compile_as_units(lockstep_watch)

add_executable(lockstep_program
  cli/average.cpp
  cli/common_flags.cpp
  cli/config_file.cpp
  cli/data_flags.cpp
  cli/doctor.cpp
  cli/flags.cpp
  cli/inspect.cpp
  cli/main.cpp
  cli/report.cpp
  cli/run_directory.cpp
  cli/run_writer.cpp
  cli/scaling_flags.cpp
  cli/score.cpp
  cli/stop_signals.cpp
  cli/stored.cpp
  cli/suggestion.cpp
  cli/sync_flags.cpp
  cli/train.cpp
  cli/train_inputs.cpp
  cli/train_options.cpp
  cli/translate.cpp
  cli/translation_metrics.cpp)
set_target_properties(lockstep_program PROPERTIES OUTPUT_NAME lockstep)
target_link_libraries(lockstep_program PRIVATE
  lockstep_transformer lockstep_watch cxxopts::cxxopts nlohmann_json::nlohmann_json
  $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
lockstep_compile_as_units(lockstep_program)
# Without std::regex, cxxopts compiles in a third of the time.
target_compile_definitions(lockstep_program PRIVATE CXXOPTS_NO_REGEX)
target_compile_definitions(lockstep_program PRIVATE LOCKSTEP_LIBTORCH_VERSION="${LibTorch_VERSION}")
install(TARGETS lockstep_program COMPONENT gpu_bundle EXCLUDE_FROM_ALL)

if(LOCKSTEP_TESTS)
  add_subdirectory(examples)
  add_executable(machinery benchmarks/machinery.cpp)
  target_link_libraries(machinery PRIVATE lockstep::lockstep)
endif()

if(LOCKSTEP_TESTS AND LOCKSTEP_HAS_CUDA)
  add_library(null_cuda MODULE benchmarks/null_cuda.cpp)
  set_target_properties(null_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
  target_include_directories(null_cuda PRIVATE "${PROJECT_SOURCE_DIR}")
  target_include_directories(null_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} "${NCCL_INCLUDE_DIR}")
  target_link_options(null_cuda PRIVATE "LINKER:-soname,libcuda.so.1")

  # It is apart from the program, because no file can include both fmt and LibTorch.
  add_library(bare_replica STATIC benchmarks/bare_replica.cpp)
  target_link_libraries(bare_replica PRIVATE lockstep_replica CUDA::cudart NCCL::nccl)
  add_executable(gpu_update benchmarks/gpu_update.cpp)
  target_link_libraries(gpu_update PRIVATE
    bare_replica lockstep_transformer lockstep::torch nlohmann_json::nlohmann_json)
  target_compile_options(gpu_update PRIVATE -O0)
  add_dependencies(gpu_update null_cuda)
  install(TARGETS gpu_update COMPONENT gpu_bundle EXCLUDE_FROM_ALL)
endif()
