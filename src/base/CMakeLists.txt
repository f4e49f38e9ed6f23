add_library(ar_base STATIC
  affinity.c
  copy.c
  descriptors.c
  fault.c
  fork.c
  fork_copy.c
  guard.c
  intervals.c
  kept.c
  log.c
  log_line.c
  maps.c
  memfd.c
  options.c
  pinned.c
  placement.c
  random.c
  text_file.c
  topology.c
  value.c
  versions.c)
target_link_libraries(ar_base PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
