# Other people's programs, from their packages. `make test` leaves out those named *_long.
pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c)
if(OPEN_MPI_FOUND)
  add_executable(mpi_check mpi_check.c)
  target_link_libraries(mpi_check PRIVATE PkgConfig::OPEN_MPI)
endif()

pkg_check_modules(ucx QUIET IMPORTED_TARGET ucx-uct ucx-ucs)
pkg_check_modules(libfabric QUIET IMPORTED_TARGET libfabric)
foreach(stack ucx libfabric)
  if(${stack}_FOUND)
    add_executable(cache_${stack} cache_check.c cache_${stack}.c)
    target_link_libraries(cache_${stack} PRIVATE late_write harness_check PkgConfig::${stack})
  endif()
endforeach()

foreach(name caches cluster discovery gvisor ibverbs imitation perftest rdmacm stacks two_hosts)
  anyrdma_add_python_tests(apps.${name} test_${name}.py TIMEOUT 600 LABELS apps nosan)
endforeach()

get_directory_property(long_tests TESTS)
list(FILTER long_tests INCLUDE REGEX _long$)
set_property(TEST ${long_tests} APPEND PROPERTY LABELS long)
