add_executable(test_options test_options.c)
target_link_libraries(test_options PRIVATE ar_base cmocka)
anyrdma_add_test(cli.option_table COMMAND test_options)

anyrdma_add_python_tests(cli test_cli.py LABELS nosan)
