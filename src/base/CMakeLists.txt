add_library(ar_base STATIC copy.c fault.c fork.c guard.c kept.c log.c maps.c memfd.c options.c
  placement.c random.c topology.c versions.c)
target_link_libraries(ar_base PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
