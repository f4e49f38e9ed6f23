pkg_check_modules(CLUSTER REQUIRED IMPORTED_TARGET libnl-route-3.0 libnftables)

anyrdma_add_command(cluster
  call.c exec.c failures.c firewall.c host.c main.c network.c plan.c relay.c remote.c run.c
  selection.c session.c shared_files.c ssh.c status.c supervisor.c tasks.c)
target_link_libraries(anyrdma_cluster PRIVATE ar_cli_run ar_cli jansson PkgConfig::CLUSTER)
add_dependencies(anyrdma_cli anyrdma_cluster)
