pkg_check_modules(SWEEP REQUIRED IMPORTED_TARGET libxml-2.0)

anyrdma_add_command(sweep
  json.c junit.c keeper.c main.c outcome.c plan.c repeat.c report.c run.c settings.c text.c)
target_link_libraries(anyrdma_sweep PRIVATE ar_cli_run ar_cli ar_core jansson PkgConfig::SWEEP)
add_dependencies(anyrdma_cli anyrdma_sweep)
