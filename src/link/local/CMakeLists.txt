add_library(ar_link_local STATIC
  bell.c bulk_way.c pair_life.c local_qp.c control.c copies.c direct.c groups.c handles.c
  lending.c local.c outcome.c peer.c peer_pages.c process_vm.c pair_table.c request.c respond.c
  revoke.c route.c serve.c split.c split_help.c xrc_shadow.c remote_mrs.c)
target_link_libraries(ar_link_local PUBLIC ar_core)
