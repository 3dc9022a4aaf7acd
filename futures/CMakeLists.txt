add_library(lockstep_futures STATIC)
lockstep_add_folders(lockstep_futures .)
target_compile_features(lockstep_futures PUBLIC cxx_std_20)
target_include_directories(lockstep_futures
  PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR};${PROJECT_SOURCE_DIR}/include>")
target_link_libraries(lockstep_futures
  PUBLIC $<BUILD_INTERFACE:Boost::headers> fmt::fmt Threads::Threads)
