# Faulty programs and their mended twins. programs.py says what must expose each.

add_executable(twins-test
  addresses.c buffers.c completions.c connections.c end.c events.c fields.c graces.c limits.c main.c
  ordering.c partners.c peer.c regions.c)
target_link_libraries(twins-test PRIVATE harness_qp PkgConfig::CM_TEST_RDMA)
set_target_properties(twins-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

anyrdma_add_python_tests(twins test_twins.py TIMEOUT 1200 LABELS nosan)

get_directory_property(long_tests TESTS)
list(FILTER long_tests INCLUDE REGEX _long$)
set_property(TEST ${long_tests} APPEND PROPERTY LABELS long)
