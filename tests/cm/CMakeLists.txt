# The cases use librdmacm alone, and the runner of tests/harness. support.h says how to run them on
# a kernel's rdma_cm.

pkg_check_modules(CM_TEST_RDMA REQUIRED IMPORTED_TARGET GLOBAL librdmacm libibverbs)

set(topics binding channels commands connecting datagrams failing many)
list(TRANSFORM topics APPEND .c OUTPUT_VARIABLE sources)
add_executable(cm-test ${sources} soak.c support.c)
target_link_libraries(cm-test PRIVATE verbs_harness PkgConfig::CM_TEST_RDMA ${CMAKE_DL_LIBS})
set_target_properties(cm-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(crowd-test crowd.c crowd_member.c support.c)
target_link_libraries(crowd-test PRIVATE verbs_harness PkgConfig::CM_TEST_RDMA)
set_target_properties(crowd-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

foreach(module connection message settled table)
  add_executable(test_cm_${module} test_${module}.c)
  target_link_libraries(test_cm_${module} PRIVATE ar_cm_protocol cmocka)
  anyrdma_add_test(cm.${module} COMMAND test_cm_${module})
endforeach()

foreach(topic IN LISTS topics)
  anyrdma_add_test(cm.${topic} TIMEOUT 400
    COMMAND $<TARGET_FILE:anyrdma_cli> run -- $<TARGET_FILE:cm-test> ${topic})
endforeach()
anyrdma_add_test(cm.proxy TIMEOUT 900
  COMMAND ${through_proxy} $<TARGET_FILE:anyrdma_cli> run -- $<TARGET_FILE:cm-test> ^many ^soak)
anyrdma_add_test(cm.many.wire TIMEOUT 400
  COMMAND ${in_private_network} env VERBS_TEST_WAY=wire $<TARGET_FILE:anyrdma_cli> run --link wire
          -- $<TARGET_FILE:cm-test> many/thousands_*)
anyrdma_add_soaks(cm cm-test soak)
anyrdma_add_soaks(crowd crowd-test crowd)
anyrdma_add_python_tests(cm test_network.py LABELS nosan TIMEOUT 300)
anyrdma_add_python_tests(cm.interop test_interop.py LABELS interop long nosan TIMEOUT 1200)
