add_library(ar_base STATIC
  affinity.c copy.c descriptors.c fault.c fork_copy.c guard.c heap.c inherited_fd.c intervals.c
  log.c log_line.c maps.c memfd.c nlattr.c options.c owned_fd.c pinned.c placement.c random.c
  shortage.c socket.c text_file.c topology.c value.c versions.c)
target_link_libraries(ar_base PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
