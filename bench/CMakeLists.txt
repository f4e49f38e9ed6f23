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
