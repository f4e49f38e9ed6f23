# Packets and the UDP socket, which need no device.
add_library(ar_packets STATIC crc32.c icrc.c packet.c scratch.c udp.c)
target_link_libraries(ar_packets PUBLIC ar_base)

add_library(ar_roce STATIC
  responses.c roce_qp.c groups.c handover.c management.c outbox.c receiver.c recovery.c relay.c
  relay_service.c requester.c responder.c roce.c shared_port.c steering.c transport.c)
target_link_libraries(ar_roce PUBLIC ar_packets ar_core)
