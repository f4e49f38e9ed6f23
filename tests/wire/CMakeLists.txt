add_executable(test_packets test_packets.c)
target_link_libraries(test_packets PRIVATE ar_packets cmocka)
anyrdma_add_test(wire.packets COMMAND test_packets)

add_library(wire_fixture STATIC fixture.c)
target_link_libraries(wire_fixture PUBLIC ar_roce ar_link_local)

add_executable(test_transport test_transport.c)
target_link_libraries(test_transport PRIVATE wire_fixture cmocka)
anyrdma_add_test(wire.transport COMMAND test_transport)

add_executable(test_sharing test_sharing.c)
target_link_libraries(test_sharing PRIVATE wire_fixture cmocka)
anyrdma_add_test(wire.sharing COMMAND test_sharing)

add_executable(test_filter test_filter.c)
target_link_libraries(test_filter PRIVATE ar_roce cmocka)
anyrdma_add_test(wire.filter COMMAND test_filter)

add_executable(wire_simulate simulate.c network.c)
target_link_libraries(wire_simulate PRIVATE wire_fixture)
anyrdma_add_test(wire.simulation COMMAND wire_simulate 1 500)
anyrdma_add_test(wire.simulation_long COMMAND wire_simulate 1000 10000 TIMEOUT 900 LABELS long)

add_executable(wire_stream stream.c)
target_link_libraries(wire_stream PRIVATE harness_qp)

add_executable(wire_crowd crowd.c)
target_link_libraries(wire_crowd PRIVATE harness_qp)
set_target_properties(wire_crowd PROPERTIES ENABLE_EXPORTS ON)

anyrdma_add_python_tests(wire.crowds test_crowds.py TIMEOUT 600 LABELS nosan)
anyrdma_add_python_tests(wire.hosts test_hosts.py TIMEOUT 600 LABELS nosan)
anyrdma_add_python_tests(wire.dissect test_dissect.py TIMEOUT 600 LABELS nosan)
anyrdma_add_python_tests(wire.interop test_interop.py TIMEOUT 1200 LABELS interop long nosan)
