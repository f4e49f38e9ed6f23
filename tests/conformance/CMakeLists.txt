anyrdma_add_test(conformance TIMEOUT 600 LABELS nosan
  COMMAND ${ANYRDMA_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/run.py)
anyrdma_add_test(conformance.wire TIMEOUT 900 LABELS long nosan
  COMMAND env ANYRDMA_LINK=wire ${ANYRDMA_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/run.py)
