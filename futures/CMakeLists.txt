add_library(lockstep_futures STATIC)
lockstep_add_folders(lockstep_futures . system remote)
target_compile_features(lockstep_futures PUBLIC cxx_std_20)
target_include_directories(lockstep_futures
  PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR};${PROJECT_SOURCE_DIR}/include>")
target_link_libraries(lockstep_futures
  PUBLIC $<BUILD_INTERFACE:Boost::headers> fmt::fmt Threads::Threads
  PRIVATE OpenSSL::SSL)

# Asio takes most of the time to compile. What only a cluster needs stays a unit of its own, which a
# program that has no use for it does not link.
lockstep_compile_as_units(lockstep_futures)
set_target_properties(lockstep_futures PROPERTIES UNITY_BUILD_MODE GROUP)
file(GLOB remote_sources remote/*.cpp)
set_source_files_properties(${remote_sources} PROPERTIES UNITY_GROUP remote)
set_source_files_properties(channel.cpp process_pool.cpp server.cpp PROPERTIES UNITY_GROUP calls)
