# Clusters and fabrics. The C cases have their first process on node1, and the others on node2.

add_executable(on-two-hosts on_two_hosts.c)
target_link_libraries(on-two-hosts PRIVATE harness_check)

add_executable(cluster-test connections.c hosts.c links.c pace.c support.c ../cm/support.c)
target_link_libraries(cluster-test PRIVATE verbs_harness PkgConfig::CM_TEST_RDMA)

add_executable(cluster-soak soak.c soak_member.c)
target_link_libraries(cluster-soak PRIVATE harness_check PkgConfig::CM_TEST_RDMA)
set_target_properties(on-two-hosts cluster-test cluster-soak PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

anyrdma_add_python_tests(cluster test_cases.py TIMEOUT 600)
anyrdma_add_python_tests(cluster test_commands.py LABELS nosan)
anyrdma_add_python_tests(cluster test_hosts.py LABELS nosan)
anyrdma_add_python_tests(cluster.terminal test_terminal.py LABELS nosan)
anyrdma_add_python_tests(cluster.fabric test_fabric.py LABELS nosan)
anyrdma_add_python_tests(cluster.soak test_soak.py TIMEOUT 604800 LABELS soak)

get_directory_property(long_tests TESTS)
list(FILTER long_tests INCLUDE REGEX _long$)
set_property(TEST ${long_tests} APPEND PROPERTY LABELS long)
