# Defines LibTorch::LibTorch from an unpacked LibTorch or from the torch/ folder of a wheel, named
# by LibTorch_ROOT, the LIBTORCH environment variable or CMAKE_PREFIX_PATH.
#
# LibTorch's own package file insists on a whole CUDA toolkit whenever LibTorch was built with one,
# and rewrites the CUDA flags. Lockstep needs only the headers and three libraries.

find_path(LibTorch_INCLUDE_DIR ATen/ATen.h HINTS ENV LIBTORCH PATH_SUFFIXES include)
set(libtorch_libraries "")
foreach(name IN ITEMS torch torch_cpu c10)
  find_library(LibTorch_${name}_LIBRARY ${name} HINTS "${LibTorch_INCLUDE_DIR}/../lib")
  list(APPEND libtorch_libraries LibTorch_${name}_LIBRARY)
endforeach()

foreach(header IN ITEMS torch/headeronly/version.h torch/csrc/api/include/torch/version.h)
  if(NOT LibTorch_VERSION AND EXISTS "${LibTorch_INCLUDE_DIR}/${header}")
    file(STRINGS "${LibTorch_INCLUDE_DIR}/${header}" lines
         REGEX "define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
    string(REGEX MATCHALL "[0-9]+" parts "${lines}")
    list(JOIN parts "." LibTorch_VERSION)
  endif()
endforeach()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch
  REQUIRED_VARS LibTorch_INCLUDE_DIR ${libtorch_libraries}
  VERSION_VAR LibTorch_VERSION
  REASON_FAILURE_MESSAGE "Set LibTorch_ROOT, or let scripts/build fetch it")

if(LibTorch_FOUND AND NOT TARGET LibTorch::LibTorch)
  add_library(LibTorch::LibTorch INTERFACE IMPORTED)
  # These folders hold a newer fmt than the system's, so no file includes both LibTorch and fmt.
  target_include_directories(LibTorch::LibTorch INTERFACE
    "${LibTorch_INCLUDE_DIR}" "${LibTorch_INCLUDE_DIR}/torch/csrc/api/include")
  # No symbol is taken from libtorch itself, but loading it is what registers the CUDA operators.
  # A program that does so at run time sets the property LOADS_LIBTORCH_CUDA_ITSELF.
  set(libtorch_is_linked "$<NOT:$<BOOL:$<TARGET_PROPERTY:LOADS_LIBTORCH_CUDA_ITSELF>>>")
  target_link_libraries(LibTorch::LibTorch INTERFACE
    "$<${libtorch_is_linked}:-Wl,--push-state,--no-as-needed,${LibTorch_torch_LIBRARY},--pop-state>"
    "${LibTorch_torch_cpu_LIBRARY}" "${LibTorch_c10_LIBRARY}")
endif()
