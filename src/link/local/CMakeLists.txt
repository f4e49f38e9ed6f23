add_library(ar_link_local STATIC
  bulk_way.c
  channel.c
  connection.c
  copies.c
  direct.c
  groups.c
  handles.c
  local.c
  outcome.c
  peer.c
  peer_pages.c
  process_vm.c
  registry.c
  request.c
  respond.c
  revoke.c
  serve.c
  socket.c
  split.c
  split_help.c
  stand_in.c
  views.c)
target_link_libraries(ar_link_local PUBLIC ar_core)
