# Several devices in a process. test_cases.py gives the cases their interfaces and options.

add_executable(devices-test apart.c carrier.c connections.c faults.c rails.c sharing.c
  ../cm/support.c)
target_link_libraries(devices-test PRIVATE verbs_harness PkgConfig::CM_TEST_RDMA)
set_target_properties(devices-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

anyrdma_add_python_tests(devices test_cases.py TIMEOUT 400)
anyrdma_add_python_tests(devices test_commands.py LABELS nosan)
