add_library(ar_link_local STATIC
  bell.c bulk_way.c control.c copies.c direct.c groups.c local.c local_qp.c outcome.c
  pair_life.c pair_table.c peer.c peer_pages.c process_vm.c remote_mrs.c request.c respond.c
  revoke.c route.c serve.c split.c xrc_shadow.c)
target_link_libraries(ar_link_local PUBLIC ar_core)
