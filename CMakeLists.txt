cmake_minimum_required(VERSION 3.18)

file(STRINGS csrc/include/weightbox.h version_line REGEX "define WB_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(weightbox VERSION ${version} LANGUAGES C)

option(WB_TESTS "Build the C tests" OFF)
option(WB_WERROR "Treat warnings as errors" OFF)
option(WB_PYTHON "Build the Python extension into python/weightbox, for development" OFF)
set(WB_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Without -ffp-contract=off, compilers fuse multiplies with adds and the tiers differ in the last bit.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow -Wstrict-prototypes
                    -Wmissing-prototypes -Wvla $<$<BOOL:${WB_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE=1)
if(WB_SANITIZE)
  add_compile_options(-fsanitize=${WB_SANITIZE} -fno-sanitize-recover=all -g -O1)
  add_link_options(-fsanitize=${WB_SANITIZE})
endif()

find_package(Threads REQUIRED)

# The directory is the list of sources, here as in setup.py.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS csrc/*.c)
add_library(weightbox_objects OBJECT ${core_sources})
target_include_directories(weightbox_objects PRIVATE csrc csrc/include)
target_compile_definitions(weightbox_objects PRIVATE WB_BUILD_SHARED)

# Linked into the bindings and the tests.
add_library(weightbox_static STATIC $<TARGET_OBJECTS:weightbox_objects>)
target_include_directories(weightbox_static PUBLIC csrc/include)
target_link_libraries(weightbox_static PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})

if(WB_PYTHON)
  add_subdirectory(bindings/python)
endif()
if(WB_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
