include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# LibTorch, CUDA and NCCL are too large to ship. The installed program and package look for them
# in a PyTorch that was installed into `wheel_home`, and then where this build found them.
set(wheel_home lib/lockstep)
set(wheel_folders torch/lib nvidia/cu${CUDAToolkit_VERSION_MAJOR}/lib nvidia/cuda_runtime/lib
                  nvidia/cublas/lib nvidia/nccl/lib)
set(build_folders "")
foreach(library IN ITEMS "${LibTorch_torch_LIBRARY}" "${CUDA_cudart_LIBRARY}" "${NCCL_LIBRARY}")
  if(library)
    cmake_path(GET library PARENT_PATH folder)
    list(APPEND build_folders "${folder}")
  endif()
endforeach()

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/lockstep")
set_target_properties(lockstep_futures PROPERTIES EXPORT_NAME internal_futures)
set_target_properties(lockstep_replica PROPERTIES EXPORT_NAME internal_replica)
install(TARGETS lockstep lockstep_replica lockstep_futures EXPORT lockstep-core
        INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT lockstep-core NAMESPACE lockstep:: DESTINATION "${package_folder}")
install(DIRECTORY include/lockstep TYPE INCLUDE)

# The pages keep their places in the repository, and so does all that they link to.
install(FILES CONTRIBUTING.md LICENSE README.md TYPE DOC COMPONENT docs)
install(DIRECTORY docs TYPE DOC COMPONENT docs)
install(DIRECTORY apps/examples DESTINATION "${CMAKE_INSTALL_DOCDIR}/apps" COMPONENT docs
        FILES_MATCHING PATTERN "*.[ch]pp" PATTERN "*.py" PATTERN __pycache__ EXCLUDE)

if(LOCKSTEP_TORCH)
  string(REGEX MATCH "^[0-9]+\\.[0-9]+" libtorch_release "${LibTorch_VERSION}")
  set_target_properties(lockstep_torch PROPERTIES EXPORT_NAME torch)
  install(TARGETS lockstep_torch EXPORT lockstep-torch)
  install(EXPORT lockstep-torch NAMESPACE lockstep:: DESTINATION "${package_folder}")
  install(FILES cmake/FindLibTorch.cmake DESTINATION "${package_folder}")
endif()

if(TARGET lockstep_program)
  list(TRANSFORM wheel_folders PREPEND "$ORIGIN/../${wheel_home}/" OUTPUT_VARIABLE beside)
  set_target_properties(lockstep_program lockstep_replica_program
                        PROPERTIES INSTALL_RPATH "${beside};${build_folders}")
  install(TARGETS lockstep_program lockstep_replica_program)
endif()

configure_package_config_file(cmake/lockstep-config.cmake.in lockstep-config.cmake
                              INSTALL_DESTINATION "${package_folder}")
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/lockstep-config.cmake"
              "${PROJECT_BINARY_DIR}/lockstep-config-version.cmake" DESTINATION "${package_folder}")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB TGZ)
  set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}/packages")
  set(CPACK_PACKAGE_CONTACT "The Lockstep authors")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Reproducible training on the GPUs of one machine or of several")
  set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
      "A program for translation models, and a C++ library for LibTorch trainers.")
  set(CPACK_RESOURCE_FILE_LICENSE "${PROJECT_SOURCE_DIR}/LICENSE")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  string(JOIN ", " CPACK_DEBIAN_PACKAGE_DEPENDS
    libarchive-dev libdnnl-dev libfmt-dev libgloo0 libgomp1 libhwy-dev libicu-dev
    libsentencepiece0 libssl-dev libxxhash-dev libyaml-cpp-dev pkgconf zlib1g)
  include(CPack)
endif()
