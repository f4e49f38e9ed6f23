add_executable(trace_calls cm_steps.c trace.c verbs_steps.c)
target_link_libraries(trace_calls PRIVATE harness_qp PkgConfig::CM_TEST_RDMA)

anyrdma_add_python_tests(differential test_differential.py TIMEOUT 3600
  LABELS differential long nosan)
