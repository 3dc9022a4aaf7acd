add_library(lockstep_replica STATIC)
lockstep_add_folders(lockstep_replica
  backend backend/network backend/cpu state gradient optimizer sync sync/compressors calls)
target_link_libraries(lockstep_replica
  PUBLIC lockstep_futures PRIVATE hwy::hwy PkgConfig::xxhash ${CMAKE_DL_LIBS})
target_include_directories(lockstep_replica SYSTEM PRIVATE "${GLOO_INCLUDE_DIR}")
lockstep_compile_as_units(lockstep_replica)

# Highway includes this file again for each instruction set.
set_source_files_properties(backend/cpu/kernels.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# No inline function of this Gloo may stand in for that of LibTorch's. UBSan's check of virtual
# calls would need Gloo to be linked.
set_source_files_properties(backend/network/gloo_network.cpp PROPERTIES
  COMPILE_OPTIONS "-fvisibility-inlines-hidden;-fno-sanitize=vptr")

if(LOCKSTEP_HAS_CUDA)
  lockstep_add_folders(lockstep_replica backend/cuda)
  # An installed package finds these two by itself, so that its users need no CUDA toolkit.
  target_link_libraries(lockstep_replica PRIVATE
    $<BUILD_INTERFACE:CUDA::cudart> $<BUILD_INTERFACE:NCCL::nccl>)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  set_source_files_properties(backend/cuda/cuda_backend.cpp PROPERTIES
    COMPILE_DEFINITIONS "LOCKSTEP_CUDA_ARCHITECTURES=\"${architectures}\"")
else()
  target_sources(lockstep_replica PRIVATE backend/no_cuda/no_cuda.cpp)
endif()
