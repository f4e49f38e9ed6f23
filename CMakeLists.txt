cmake_minimum_required(VERSION 3.16)
project(anyrdma VERSION 0.1.0 LANGUAGES C)

include(cmake/Settings.cmake)

add_subdirectory(src/base)

if(ANYRDMA_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
