set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(holder holder.c)
target_link_libraries(holder PRIVATE harness_check ibverbs)
add_library(mock_kernel MODULE mock_kernel.c)
set_target_properties(mock_kernel PROPERTIES C_VISIBILITY_PRESET default)

foreach(name rdma socket)
  anyrdma_add_python_tests(netlink.${name} test_${name}.py LABELS nosan)
endforeach()
