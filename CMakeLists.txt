cmake_minimum_required(VERSION 3.21)
project(anyrdma VERSION 0.1.0 DESCRIPTION "An RDMA device in userspace" LANGUAGES C)

include(cmake/Settings.cmake)
include(cmake/Functions.cmake)

add_subdirectory(src/base)
add_subdirectory(src/core)
add_subdirectory(src/link/local)
add_subdirectory(src/cli)
add_subdirectory(src/kit)
add_subdirectory(src/perf)
add_subdirectory(examples)

add_subdirectory(src/link/roce)
add_subdirectory(src/link/fabric)
add_subdirectory(src/cm)
add_subdirectory(src/probe)
add_subdirectory(src/proxy)
add_subdirectory(src/cluster)
add_subdirectory(src/sweep)

# Last, since it links the folders above.
add_subdirectory(src/preload)

include(cmake/Install.cmake)

if(ANYRDMA_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
