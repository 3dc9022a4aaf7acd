set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CCACHE_PROGRAM}")
endif()

set(lockstep_cxx_options
    -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
    -Wno-missing-field-initializers
    # No result may depend on the compiler's choice to fuse a multiply and an add.
    -ffp-contract=off
    # These let `#pragma omp simd` loops with a square root or a select vectorize. They change no
    # value.
    -fopenmp-simd -fno-math-errno -fno-trapping-math)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 sees overlapping copies in plain std::string assignments.
  list(APPEND lockstep_cxx_options -Wno-restrict)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 18)
  # These versions mangle the names of some templates unlike the GCC that LibTorch is built with.
  list(APPEND lockstep_cxx_options -fclang-abi-compat=17)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${lockstep_cxx_options}>")
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;-Xfatbin=-compress-all;-Xptxas=--warn-on-spills;-Xcompiler=-Wall,-Wextra>")

# The tiles of a product need vectors whose size is known, which rules out SVE. The last two targets
# would only repeat a neighbour.
set(lockstep_unused_simd_targets
    "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_SSSE3|HWY_AVX3_DL)")

# For a target whose files spend nearly all their time to compile on the same large headers.
function(lockstep_compile_as_units target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

# Gives a target the source files that lie directly in these folders, so that a new file needs no
# entry in a list.
function(lockstep_add_folders target)
  foreach(folder IN LISTS ARGN)
    file(GLOB sources CONFIGURE_DEPENDS "${folder}/*.cpp" "${folder}/*.cu")
    target_sources(${target} PRIVATE ${sources})
  endforeach()
endfunction()
