add_library(ar_link_local STATIC
  backstop.c bell.c bulk_way.c channel_fds.c control.c direct.c grace.c groups.c local.c
  local_qp.c mapped.c meeting.c outcome.c path.c
  pair_life.c pair_table.c peer.c peer_pages.c process_vm.c remote_mrs.c request.c respond.c
  revoke.c ring_area.c route.c serve.c split.c spool.c spool_reader.c turn.c wake.c xrc_holder.c xrc_owner.c
  xrc_shadow.c)
target_link_libraries(ar_link_local PUBLIC ar_core)

# Packing two 32-bit stores into a vector costs the data path more than it saves.
target_compile_options(ar_link_local PRIVATE -fno-tree-slp-vectorize)
