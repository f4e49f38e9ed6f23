# Compiler settings and output folders that every target shares.

option(ANYRDMA_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ANYRDMA_WERROR "Treat warnings as errors" ${PROJECT_IS_TOP_LEVEL})
option(ANYRDMA_COVERAGE "Count the lines that run" OFF)
set(ANYRDMA_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE ANYRDMA_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wmissing-prototypes $<$<BOOL:${ANYRDMA_WERROR}>:-Werror>)
include_directories(${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)

if(ANYRDMA_SANITIZE)
  add_compile_options(-fsanitize=${ANYRDMA_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${ANYRDMA_SANITIZE})
  # A program that was built without the sanitizer must load gcc's runtime before our library.
  if(CMAKE_C_COMPILER_ID STREQUAL GNU AND ANYRDMA_SANITIZE MATCHES "(a)ddress|(t)hread")
    execute_process(
      COMMAND ${CMAKE_C_COMPILER} -print-file-name=lib${CMAKE_MATCH_1}${CMAKE_MATCH_2}san.so
      OUTPUT_VARIABLE ANYRDMA_SANITIZER_RUNTIME OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()
endif()

# Valgrind 3.19 gives up on a process with clang's DWARF 5 in it.
if(CMAKE_C_COMPILER_ID MATCHES Clang)
  add_compile_options(-fdebug-default-version=4)
endif()

if(ANYRDMA_COVERAGE)
  add_compile_options(-fprofile-arcs -ftest-coverage -fprofile-update=atomic)
  add_link_options(--coverage)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
include(GNUInstallDirs)

if(ANYRDMA_TESTS)
  # The distribution's own, which sees the distribution's modules.
  find_program(ANYRDMA_PYTHON python3 HINTS /usr/bin)
endif()
