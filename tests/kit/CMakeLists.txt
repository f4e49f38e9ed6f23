# A copy of the kit whose calls the tests can count and break.
get_target_property(kit_sources ar_kit SOURCES)
list(TRANSFORM kit_sources PREPEND ${PROJECT_SOURCE_DIR}/src/kit/ REGEX "^[^/]")
add_library(ar_kit_spied OBJECT ${kit_sources})
target_compile_options(ar_kit_spied PRIVATE -include ${CMAKE_CURRENT_SOURCE_DIR}/spy_calls.h
                       -Wno-shadow -Wno-unused-value)
set_target_properties(ar_kit_spied PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_executable(kit-test bare_peer.c groups.c qp_pairs.c spy.c support.c test_channel.c
               test_faults.c test_flood.c test_fork.c test_group.c test_interfaces.c
               test_isolation.c test_neighbours.c test_pool.c test_port.c test_protocol.c
               test_scale.c test_scm.c
               ${PROJECT_SOURCE_DIR}/src/perf/histogram.c ${PROJECT_SOURCE_DIR}/src/perf/pattern.c)
target_link_libraries(kit-test PRIVATE ar_kit_spied cmocka ibverbs jansson Threads::Threads)
set_target_properties(kit-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

anyrdma_add_test(kit.protocol COMMAND kit-test protocol)
foreach(group pool port scm fork channel flood faults group isolation neighbours scale)
  anyrdma_add_test(kit.${group} COMMAND anyrdma_cli run -- $<TARGET_FILE:kit-test> ${group}
                   TIMEOUT 300)
endforeach()
foreach(group channel faults group)
  anyrdma_add_test(kit.${group}.plain_adapter TIMEOUT 300
    COMMAND anyrdma_cli run --profile ${CMAKE_CURRENT_SOURCE_DIR}/plain_adapter.txt
            -- $<TARGET_FILE:kit-test> ${group})
endforeach()
set_tests_properties(kit.pool PROPERTIES LABELS threads)
anyrdma_add_python_tests(kit test_programs.py TIMEOUT 300)
anyrdma_add_python_tests(kit.wire test_wire.py TIMEOUT 300)
anyrdma_add_python_tests(kit.interop test_interop.py TIMEOUT 1200 LABELS interop long nosan)
