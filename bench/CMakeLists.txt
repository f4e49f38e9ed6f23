# The programs that rows/ runs. They are built with the tests, so that they cannot rot.
add_library(bench_support STATIC programs/bench.c)
target_include_directories(bench_support PUBLIC programs)

add_executable(bench_baseline programs/baseline.c)
target_link_libraries(bench_baseline PRIVATE bench_support)

add_executable(bench_pool programs/pool.c)
target_link_libraries(bench_pool PRIVATE bench_support anyrdma Threads::Threads)

add_executable(bench_sockets programs/sockets.c)
target_link_libraries(bench_sockets PRIVATE bench_support)

add_executable(bench_connect programs/connect.c)
target_link_libraries(bench_connect PRIVATE bench_support rdmacm ibverbs)

add_library(bench_endpoint STATIC programs/endpoint.c)
target_link_libraries(bench_endpoint PUBLIC bench_support harness_qp Threads::Threads)
foreach(name events growth storage stream sweep threads)
  add_executable(bench_${name} programs/${name}.c)
  target_link_libraries(bench_${name} PRIVATE bench_endpoint)
endforeach()

pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c)
if(OPEN_MPI_FOUND)
  add_executable(bench_mpi programs/mpi.c)
  target_link_libraries(bench_mpi PRIVATE bench_support PkgConfig::OPEN_MPI)
endif()

find_file(CALLGRIND_HEADER valgrind/callgrind.h)
if(CALLGRIND_HEADER)
  add_executable(bench_lock_step programs/lock_step.c)
  target_link_libraries(bench_lock_step PRIVATE bench_endpoint)
endif()
