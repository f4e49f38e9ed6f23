add_library(anyrdma_preload SHARED
  close_hooks.c
  counters_file.c
  devices.c
  exit_hooks.c
  heap_hooks.c
  madvise_hook.c
  mapping_hooks.c
  rdma_cm.c
  recent_verbs.c
  seams.c
  signal_hooks.c
  unknown_verbs.c
  vendor_verbs.c
  verbs.c
  wait_hooks.c
  netlink/devices.c
  netlink/hooks.c
  netlink/kernel.c
  netlink/processes.c
  netlink/replies.c
  netlink/request.c
  netlink/resources.c
  netlink/serve.c
  netlink/socket.c
  runtime/hook.c
  runtime/lookup_hooks.c
  runtime/shared_files.c
  runtime/start.c
  sysfs/cwd_hooks.c
  sysfs/folder_hooks.c
  sysfs/layout.c
  sysfs/open_hooks.c
  sysfs/pci.c
  sysfs/port.c
  sysfs/read_hooks.c
  sysfs/status_hooks.c
  sysfs/vfs.c
  sysfs/vfs_cwd.c
  sysfs/vfs_files.c
  sysfs/vfs_tree.c)
set_target_properties(anyrdma_preload PROPERTIES OUTPUT_NAME anyrdma-preload)
target_link_libraries(anyrdma_preload PRIVATE ar_probe ar_proxy_client ar_cm ar_core ar_roce ar_link_local
  ar_link_fabric ${CMAKE_DL_LIBS})

# Threads and fork handlers outlive any dlclose. Nothing but the hooks is exported.
target_link_options(anyrdma_preload PRIVATE LINKER:-z,nodelete LINKER:--exclude-libs,ALL)
if(NOT ANYRDMA_SANITIZE)
  target_link_options(anyrdma_preload PRIVATE LINKER:-z,defs)
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES x86_64)
  set(first_glibc GLIBC_2.2.5)
  set(realpath_node "GLIBC_2.3 { global: realpath; };")
else()
  set(first_glibc GLIBC_2.17)
endif()
configure_file(versions.map.in versions.map @ONLY)
target_compile_definitions(anyrdma_preload PRIVATE AR_FIRST_GLIBC="${first_glibc}")
target_link_options(anyrdma_preload PRIVATE
  LINKER:--version-script,${CMAKE_CURRENT_BINARY_DIR}/versions.map)
set_target_properties(anyrdma_preload PROPERTIES
  LINK_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/versions.map)

# Fortified headers define inline functions under the names that the hooks export.
target_compile_options(anyrdma_preload PRIVATE -U_FORTIFY_SOURCE)

# These run while a sanitizer starts up, and rely on tail calls.
set_source_files_properties(runtime/hook.c runtime/lookup_hooks.c heap_hooks.c mapping_hooks.c
  signal_hooks.c PROPERTIES COMPILE_OPTIONS
  "-O2;-foptimize-sibling-calls;-fno-builtin;-fno-sanitize=all;-fno-profile-arcs;-fno-test-coverage")

add_dependencies(anyrdma_cli anyrdma_preload)
install(TARGETS anyrdma_preload)
