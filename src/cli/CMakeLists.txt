# For the command and its subcommands: options, messages, and where the installed files are.
add_library(ar_cli STATIC arguments.c cli.c environment.c process_call.c processes.c stopped.c
  subcommands.c)
target_link_libraries(ar_cli PUBLIC ar_fabric ar_base)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH bin_to_libexec ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR})
target_compile_definitions(ar_cli PRIVATE AR_BIN_TO_LIB="${bin_to_lib}"
                                          AR_BIN_TO_LIBEXEC="${bin_to_libexec}")
if(ANYRDMA_SANITIZER_RUNTIME)
  target_compile_definitions(ar_cli PRIVATE AR_SANITIZER_RUNTIME="${ANYRDMA_SANITIZER_RUNTIME}")
endif()

# The options of `anyrdma run`, which a cluster takes too.
add_library(ar_cli_run STATIC judge.c program.c run.c seed.c validate.c)
target_link_libraries(ar_cli_run PUBLIC ar_cli ar_probe_options)

add_executable(anyrdma_cli inject.c main.c)
set_target_properties(anyrdma_cli PROPERTIES OUTPUT_NAME anyrdma)
target_link_libraries(anyrdma_cli PRIVATE ar_cli_run)

add_library(ar_cli_stats STATIC printable.c process_stats.c process_stats_peers.c
  process_stats_report.c process_stats_table.c)
target_link_libraries(ar_cli_stats PUBLIC ar_cli jansson)
anyrdma_add_command(stat stat.c)
target_link_libraries(anyrdma_stat PRIVATE ar_cli_stats)
pkg_check_modules(CURSES REQUIRED IMPORTED_TARGET ncursesw)
anyrdma_add_command(top top.c top_order.c top_screen.c)
target_link_libraries(anyrdma_top PRIVATE ar_cli_stats PkgConfig::CURSES)

anyrdma_add_command(doctor doctor.c unwrapped_verbs.c)
target_link_libraries(anyrdma_doctor PRIVATE ar_cli ar_probe_options ar_base elf ibverbs ${CMAKE_DL_LIBS})
