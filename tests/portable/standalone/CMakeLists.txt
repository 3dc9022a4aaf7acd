# The tests of the folder above and the code that they cover, for scripts/test-portable. It needs no
# library of the processor that it is built for, beyond the compiler's own.
cmake_minimum_required(VERSION 3.25)
project(lockstep_portable_tests LANGUAGES CXX)

cmake_path(SET root NORMALIZE "${PROJECT_SOURCE_DIR}/../../..")
include("${root}/cmake/CompilerSettings.cmake")

set(gtest /usr/src/googletest/googletest)
add_library(tests OBJECT "${gtest}/src/gtest-all.cc" "${gtest}/src/gtest_main.cc")
set_source_files_properties("${gtest}/src/gtest-all.cc" PROPERTIES COMPILE_OPTIONS -w)
lockstep_add_folders(tests "${root}/tests/portable")
target_include_directories(tests PUBLIC "${root}" "${root}/include")
target_include_directories(tests SYSTEM PRIVATE "${gtest}")
target_compile_definitions(tests PUBLIC "${lockstep_unused_simd_targets}")
target_compile_options(tests PRIVATE -O0)

file(GLOB kernels CONFIGURE_DEPENDS "${root}/apps/transformer/kernels/cpu/simd/*.cpp")
list(FILTER kernels EXCLUDE REGEX "bf16_product")
add_executable(portable_tests ${kernels}
  "${root}/replica/backend/cpu/kernels.cpp"
  "${root}/replica/backend/portable_math.cpp"
  "${root}/replica/optimizer/optimizer_rules.cpp")
target_link_libraries(portable_tests PRIVATE tests)

if(CMAKE_CROSSCOMPILING)
  # With one instruction set, Highway is headers alone, and the host's will do.
  target_compile_definitions(tests PUBLIC HWY_COMPILE_ONLY_STATIC)
  target_compile_options(tests PUBLIC -idirafter/usr/include)
else()
  target_link_libraries(portable_tests PRIVATE hwy)
endif()
