add_executable(test_packets test_packets.c)
target_link_libraries(test_packets PRIVATE ar_packets cmocka)
anyrdma_add_test(wire.packets COMMAND test_packets)
