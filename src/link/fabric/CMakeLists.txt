add_library(ar_link_fabric STATIC layer.c pace.c requests.c)
target_link_libraries(ar_link_fabric PUBLIC ar_core)
