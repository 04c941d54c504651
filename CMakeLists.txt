cmake_minimum_required(VERSION 3.18...4.0)
project(profspec LANGUAGES NONE)

option(PROFSPEC_WERROR "Treat compiler warnings as errors" OFF)
set(PROFSPEC_SANITIZE "" CACHE STRING "Sanitizers for the extension module, as for -fsanitize")

# An editable install reads these from the checkout.
if(NOT SKBUILD_STATE STREQUAL "editable")
  install(DIRECTORY schemas configs DESTINATION profiling_spec/_data)
endif()

if(NOT Python_EXECUTABLE)
  find_program(Python_EXECUTABLE NAMES python3 python REQUIRED)
endif()
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import sys; sys.exit(not (sys.platform == 'linux' and 't' not in sys.abiflags \
and sys.implementation.name == 'cpython' and sys.version_info < (3, 15)))"
  RESULT_VARIABLE cannot_capture)
if(cannot_capture)
  message(STATUS "Capture needs Linux and CPython 3.11 to 3.14 with the GIL: installing without it")
  return()
endif()

enable_language(C)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_definitions(_GNU_SOURCE=1 PY_SSIZE_T_CLEAN NDEBUG)
add_compile_options(-O3 -fno-strict-aliasing -Wall -Wextra -Wno-missing-field-initializers -Wno-unused-parameter)
if(PROFSPEC_WERROR)
  add_compile_options(-Werror)
endif()
include(CheckIPOSupported)
check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION LANGUAGES C)

set(native "${PROJECT_SOURCE_DIR}/src/profspec/native")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${native}" "${native}/*.c")
list(FILTER sources EXCLUDE REGEX "^device/")
list(TRANSFORM sources PREPEND "${native}/")

Python_add_library(_native MODULE WITH_SOABI ${sources})
target_include_directories(_native PRIVATE "${native}")
target_link_libraries(_native PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
# Threads, fork handlers and signal handlers point into the module, so it must never be unmapped.
target_link_options(_native PRIVATE "LINKER:-z,nodelete")
if(PROFSPEC_SANITIZE)
  set_property(TARGET _native PROPERTY INTERPROCEDURAL_OPTIMIZATION OFF)
  target_compile_options(_native PRIVATE -O1 -g -fsanitize=${PROFSPEC_SANITIZE} -fno-sanitize-recover=all)
  target_link_options(_native PRIVATE -fsanitize=${PROFSPEC_SANITIZE})
endif()
install(TARGETS _native LIBRARY DESTINATION profspec/native)

# Drivers load this into any program, so it holds no Python. It needs no OpenCL or CUDA headers.
file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS "${native}/device/*.c")
add_library(profspec_device MODULE ${device_sources} "${native}/support/map.c")
target_include_directories(profspec_device PRIVATE "${native}")
target_link_libraries(profspec_device PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(profspec_device PRIVATE "LINKER:-z,nodelete" "LINKER:-z,defs")
install(TARGETS profspec_device LIBRARY DESTINATION profspec/native)
