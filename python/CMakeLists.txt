find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3.1 CONFIG REQUIRED)

# With nanobind's back end in a package of its own, one module serves every Python from 3.10 on.
nanobind_add_module(lockstep_python BACKEND_MODULE nanobind_backend NB_SUPPRESS_WARNINGS)
lockstep_add_folders(lockstep_python binding binding/conversion)
lockstep_compile_as_units(lockstep_python)
target_include_directories(lockstep_python PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_definitions(lockstep_python PRIVATE LOCKSTEP_HAS_CUDA=$<BOOL:${LOCKSTEP_HAS_CUDA}>)
target_link_libraries(lockstep_python PRIVATE lockstep::lockstep)
# PyTorch has its own copies of some libraries that the engine uses.
target_link_options(lockstep_python PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)

if(LOCKSTEP_HAS_CUDA)
  # The user's PyTorch may have another CUDA, or none. So the module has a runtime of its own, which
  # shares the driver's context and streams with PyTorch's, and it finds NCCL when it runs.
  lockstep_add_folders(lockstep_python binding/cuda)
  target_include_directories(lockstep_python SYSTEM PRIVATE "${NCCL_INCLUDE_DIR}" ${CUDAToolkit_INCLUDE_DIRS})
  target_link_options(lockstep_python PRIVATE
    "LINKER:--whole-archive,${CUDA_cudart_static_LIBRARY},--no-whole-archive")
endif()

# The build folder gets a package that works where it is, with links to the Python files.
set(package "${CMAKE_CURRENT_BINARY_DIR}/lockstep")
set_target_properties(lockstep_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "${package}" SKIP_BUILD_RPATH ON)
file(MAKE_DIRECTORY "${package}")
file(GLOB earlier_links "${package}/*.py")
file(REMOVE "${package}/py.typed" ${earlier_links})
file(GLOB names CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/lockstep"
     lockstep/*.py lockstep/py.typed lockstep/_job lockstep/_replica)
foreach(name IN LISTS names)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/lockstep/${name}" "${package}/${name}" SYMBOLIC)
endforeach()

nanobind_add_stub(lockstep_python_stub MODULE _core OUTPUT "${package}/_core.pyi"
                  PYTHON_PATH "${package}" DEPENDS lockstep_python)

install(TARGETS lockstep_python DESTINATION lockstep COMPONENT python EXCLUDE_FROM_ALL)
install(FILES "${package}/_core.pyi" DESTINATION lockstep COMPONENT python EXCLUDE_FROM_ALL)
