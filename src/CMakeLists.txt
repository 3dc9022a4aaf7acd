add_library(lockstep STATIC)
lockstep_add_folders(lockstep
  support checkpoint coordinator coordinator/cluster coordinator/sync
  scaling reporting trainer verify)
add_library(lockstep::lockstep ALIAS lockstep)
target_compile_features(lockstep PUBLIC cxx_std_20)
target_compile_definitions(lockstep PRIVATE
  LOCKSTEP_VERSION="${PROJECT_VERSION}"
  LOCKSTEP_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
target_include_directories(lockstep PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_link_libraries(lockstep
  PRIVATE lockstep_replica $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> PkgConfig::xxhash)
lockstep_compile_as_units(lockstep)

file(GLOB_RECURSE core_files CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}"
     ../futures/*pp ../include/*pp ../replica/*pp ../replica/*.cu *pp)
set(digest_file "${CMAKE_CURRENT_BINARY_DIR}/source_digest.cpp")
list(TRANSFORM core_files PREPEND "${PROJECT_SOURCE_DIR}/")
add_custom_command(OUTPUT "${digest_file}" DEPENDS ${core_files} VERBATIM
  COMMAND "${CMAKE_COMMAND}" "-Dinputs=${core_files}" "-Doutput=${digest_file}"
          -P "${PROJECT_SOURCE_DIR}/cmake/SourceDigest.cmake")
target_sources(lockstep PRIVATE "${digest_file}")
set_source_files_properties("${digest_file}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The PyTorch wheel exports a copy of std::filesystem whose remove_all crashes. A symbol goes to the
# first library that has it, and link options come before all libraries.
target_link_options(lockstep INTERFACE "LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state")

if(LOCKSTEP_TORCH)
  add_subdirectory(torch)
endif()
