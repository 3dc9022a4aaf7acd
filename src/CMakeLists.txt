add_library(lockstep STATIC)
lockstep_add_folders(lockstep
  support checkpoint coordinator coordinator/sync scaling reporting trainer verify)
add_library(lockstep::lockstep ALIAS lockstep)
target_compile_features(lockstep PUBLIC cxx_std_20)
target_compile_definitions(lockstep PRIVATE
  LOCKSTEP_VERSION="${PROJECT_VERSION}"
  LOCKSTEP_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
target_include_directories(lockstep PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_link_libraries(lockstep
  PRIVATE lockstep_replica $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> PkgConfig::xxhash)
lockstep_compile_as_units(lockstep)
# The PyTorch wheel exports a copy of std::filesystem whose remove_all crashes. A symbol goes to the
# first library that has it, and link options come before all libraries.
target_link_options(lockstep INTERFACE "LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state")

if(LOCKSTEP_TORCH)
  add_subdirectory(torch)
endif()
