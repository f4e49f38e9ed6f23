anyrdma_add_test(conformance TIMEOUT 600 LABELS nosan
  COMMAND ${ANYRDMA_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/run.py)
