add_executable(test_options test_options.c)
target_link_libraries(test_options PRIVATE ar_probe_options cmocka)
anyrdma_add_test(cli.option_table COMMAND test_options)

# For the made-up machines of tests/proxy/test_placement.py.
add_library(pretend_cpus MODULE pretend_cpus.c)
target_compile_options(pretend_cpus PRIVATE -fno-sanitize=all)
target_link_options(pretend_cpus PRIVATE -fno-sanitize=all)
set_target_properties(pretend_cpus PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/cli)

anyrdma_add_python_tests(cli test_cli.py LABELS nosan)
