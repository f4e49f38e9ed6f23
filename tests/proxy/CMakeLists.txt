add_library(proxy_fixture STATIC fixture.c)
target_link_libraries(proxy_fixture PUBLIC ar_proxy_rules)

add_executable(test_proxy_rules test_rules.c)
target_link_libraries(test_proxy_rules PRIVATE proxy_fixture cmocka)
anyrdma_add_test(proxy.rules COMMAND test_proxy_rules)

add_executable(test_proxy_client test_client.c)
target_link_libraries(test_proxy_client PRIVATE ar_proxy_client cmocka)
anyrdma_add_test(proxy.client COMMAND test_proxy_client)

add_executable(proxy_ring_corruptor ring_corruptor.c)
target_link_libraries(proxy_ring_corruptor PRIVATE ar_proxy_protocol ar_packets)
foreach(program proxy_groups proxy_loss proxy_neighbour proxy_pause)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE rdmacm ibverbs pthread)
endforeach()

add_executable(proxy_stranger stranger.c)
target_link_libraries(proxy_stranger PRIVATE anyrdma ar_proxy_batches harness_check)
add_executable(proxy_sprayer sprayer.c)
target_link_libraries(proxy_sprayer PRIVATE harness_qp)

anyrdma_add_python_tests(proxy.config test_config.py)
anyrdma_add_python_tests(proxy.placement test_placement.py LABELS nosan)
anyrdma_add_python_tests(proxy.daemon test_daemon.py LABELS nosan)
anyrdma_add_python_tests(proxy.clients test_clients.py LABELS nosan TIMEOUT 600)
anyrdma_add_python_tests(proxy.adapter test_adapter.py LABELS nosan TIMEOUT 600)
anyrdma_add_python_tests(proxy.interop test_interop.py LABELS nosan long interop TIMEOUT 900)
