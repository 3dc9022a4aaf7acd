add_library(lockstep_replica STATIC
  all_reduce_trial.cpp
  call_peers.cpp
  compressed_summation.cpp
  cpu/cpu_device.cpp
  cpu/kernels.cpp
  cpu/shared_memory_communicator.cpp
  fast_summation.cpp
  gradient_hook.cpp
  gradient_reducer.cpp
  gradient_statistics.cpp
  host_exchange.cpp
  kernel_check.cpp
  layout.cpp
  membership.cpp
  model_state.cpp
  noise_meter.cpp
  optimizer_rules.cpp
  ordered_summation.cpp
  outbox.cpp
  owned_blocks.cpp
  reduction_plan.cpp
  replica.cpp
  serve.cpp
  sharded_optimizer.cpp
  sharding.cpp
  snapshot.cpp
  sync/all_reduce.cpp
  sync/asynchronous.cpp
  sync/custom.cpp
  sync/gossip.cpp
  sync/local_sgd.cpp
  sync/mixer.cpp
  sync/own_weights.cpp
  sync/strategy.cpp
  sync/weight_server.cpp
  tensor.cpp)
target_link_libraries(lockstep_replica PUBLIC lockstep_futures PRIVATE hwy::hwy PkgConfig::xxhash)
lockstep_compile_as_units(lockstep_replica)

# Highway includes this file again for each instruction set.
set_source_files_properties(cpu/kernels.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(LOCKSTEP_HAS_CUDA)
  target_sources(lockstep_replica PRIVATE
    cuda/cuda_back_end.cpp
    cuda/cuda_device.cpp
    cuda/kernels.cu
    cuda/nccl_communicator.cpp
    cuda/nccl_session.cpp)
  # An installed package finds these two by itself, so that its users need no CUDA toolkit.
  target_link_libraries(lockstep_replica PRIVATE
    $<BUILD_INTERFACE:CUDA::cudart> $<BUILD_INTERFACE:NCCL::nccl>)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  set_source_files_properties(cuda/cuda_back_end.cpp PROPERTIES
    COMPILE_DEFINITIONS "LOCKSTEP_CUDA_ARCHITECTURES=\"${architectures}\"")
else()
  target_sources(lockstep_replica PRIVATE cuda/no_cuda.cpp)
endif()
