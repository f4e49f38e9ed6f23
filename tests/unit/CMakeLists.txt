add_library(unit_hosts STATIC hosts.c)
target_link_libraries(unit_hosts PUBLIC ar_roce ar_link_local cmocka)

function(unit_test name)
  add_executable(test_${name} test_${name}.c)
  target_link_libraries(test_${name} PRIVATE unit_hosts)
  anyrdma_add_test(unit.${name} COMMAND test_${name} ${ARGN})
endfunction()

foreach(name bulk_way heap huge_pages intervals maps rate suppressions)
  unit_test(${name})
endforeach()
target_link_libraries(test_suppressions PRIVATE ar_probe_options)
foreach(name bus devices engine guard keys ring)
  unit_test(${name} LABELS threads)
endforeach()

anyrdma_add_python_tests(lint test_structure_checks.py LABELS nosan)
