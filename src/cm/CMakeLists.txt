# The part with no I/O and no clock, which the unit tests and the fuzzer use alone.
add_library(ar_cm_protocol STATIC address.c connection.c message.c position.c)
target_link_libraries(ar_cm_protocol PUBLIC ar_base)

if(NOT TARGET ar_core)
  return()
endif()
add_library(ar_cm STATIC
  channel.c cm.c command.c connect.c id.c knock.c listener.c multicast.c option.c peer.c
  query.c registry.c report.c route.c session.c transport.c)
target_link_libraries(ar_cm PUBLIC ar_cm_protocol ar_roce ar_core)
