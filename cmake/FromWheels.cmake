# Under pip, the CUDA compiler, NCCL and LibTorch are wheels in the build's environment.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)

# Sets `variable` to the first `path` that lies in a folder of Python's packages.
function(lockstep_find_in_wheels variable path)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*sys.path, sep=';', end='')"
                  OUTPUT_VARIABLE folders COMMAND_ERROR_IS_FATAL ANY)
  find_path(folder "${path}" PATHS ${folders} NO_DEFAULT_PATH NO_CACHE)
  if(folder)
    cmake_path(APPEND folder "${path}")
    set(${variable} "${folder}" PARENT_SCOPE)
  endif()
endfunction()

if(LOCKSTEP_TORCH)
  lockstep_find_in_wheels(LibTorch_ROOT torch)
endif()

if(LOCKSTEP_CUDA AND NOT DEFINED ENV{CUDACXX})
  lockstep_find_in_wheels(NCCL_ROOT nvidia/nccl)
  lockstep_find_in_wheels(toolkit nvidia/cu13)
  if(EXISTS "${toolkit}/bin/nvcc")
    set(CMAKE_CUDA_COMPILER "${toolkit}/bin/nvcc")
    # The wheels lack two names under which nvcc and CMake look for the runtime.
    file(CREATE_LINK lib "${toolkit}/lib64" SYMBOLIC)
    file(CREATE_LINK libcudart.so.13 "${toolkit}/lib/libcudart.so" SYMBOLIC)
  endif()
endif()
