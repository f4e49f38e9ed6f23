# The public library on anyrdma0, which the mock makes behave as other adapters do.
add_executable(kit-adapters-test mock.c test_adapters.c)
target_link_libraries(kit-adapters-test PRIVATE anyrdma cmocka ibverbs ${CMAKE_DL_LIBS})
set_target_properties(kit-adapters-test PROPERTIES ENABLE_EXPORTS ON C_VISIBILITY_PRESET default
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
anyrdma_add_test(kit.adapters COMMAND anyrdma_cli run -- $<TARGET_FILE:kit-adapters-test>)

add_library(mock_bnxt_re MODULE bnxt_re.c mock.c)
target_link_libraries(mock_bnxt_re PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(mock_bnxt_re PROPERTIES C_VISIBILITY_PRESET default PREFIX ""
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
anyrdma_add_python_tests(kit.adapters test_perf.py LABELS nosan)
