set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(preload-test files.c wrappers.c)
target_link_libraries(preload-test PRIVATE verbs_harness ${CMAKE_DL_LIBS})

add_executable(opener opener.c)
target_link_libraries(opener PRIVATE harness_check ${CMAKE_DL_LIBS})
add_library(plugin MODULE plugin.c)
add_library(adapter SHARED adapter.c)
set_target_properties(adapter PROPERTIES OUTPUT_NAME ibverbs SOVERSION 1
  C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY adapter)

anyrdma_add_test(preload.files COMMAND anyrdma_cli run -- $<TARGET_FILE:preload-test> files)
anyrdma_add_test(preload.files.ib
  COMMAND anyrdma_cli run --link-layer ib -- $<TARGET_FILE:preload-test> files/agree*)
anyrdma_add_test(preload.wrappers
  COMMAND anyrdma_cli run --zerocopy always -- $<TARGET_FILE:preload-test> wrappers)
anyrdma_add_python_tests(preload test_preload.py LABELS nosan)
anyrdma_add_python_tests(preload.sysfs test_sysfs.py LABELS nosan)
