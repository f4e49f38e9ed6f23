add_library(ar_proxy_protocol STATIC backlog.c call.c packet_ring.c)
target_link_libraries(ar_proxy_protocol PUBLIC ar_base)

add_library(ar_proxy_client STATIC
  client/carrier.c client/client.c client/echoes.c client/outbound.c client/session.c
  client/verbs.c)
target_link_libraries(ar_proxy_client PUBLIC ar_proxy_protocol ar_cm ar_roce)

# The part with no thread and no listening socket, which the fuzzers use alone.
add_library(ar_proxy_rules STATIC
  daemon/clients.c daemon/config.c daemon/config_file.c daemon/config_types.c
  daemon/connections.c daemon/devices.c daemon/groups.c daemon/inbox.c
  daemon/mad_queue.c daemon/manager.c daemon/ports.c daemon/proxy.c daemon/requests.c
  daemon/router.c daemon/sessions.c daemon/teardowns.c daemon/ticket_lock.c)
target_link_libraries(ar_proxy_rules PUBLIC ar_proxy_protocol ar_cm_protocol ar_packets ar_core inih)
include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES inih)
check_symbol_exists(ini_max_line ini.h AR_INIH_HAS_VARIABLES)
if(AR_INIH_HAS_VARIABLES)
  target_compile_definitions(ar_proxy_rules PRIVATE AR_INIH_HAS_VARIABLES)
endif()

add_library(ar_proxy_batches STATIC adapter/batch.c adapter/queue.c)

add_library(ar_proxy_adapter STATIC
  adapter/adapter.c adapter/host.c adapter/hosts.c adapter/inbound.c adapter/multicast.c
  adapter/outbound.c)
target_link_libraries(ar_proxy_adapter PUBLIC ar_proxy_batches ar_cm_protocol ar_core)

anyrdma_add_command(proxy
  daemon/background.c daemon/daemon.c daemon/listen_socket.c daemon/main.c daemon/operations.c
  daemon/status.c daemon/threads.c daemon/uplink.c)
target_link_libraries(anyrdma_proxy PRIVATE ar_proxy_rules ar_proxy_adapter anyrdma ar_cli jansson)
add_dependencies(anyrdma_cli anyrdma_proxy)
