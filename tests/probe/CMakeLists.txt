foreach(name figures mistakes script watched)
  add_executable(probe_${name} ${name}.c)
  target_link_libraries(probe_${name} PRIVATE harness_qp)
endforeach()
target_link_libraries(probe_mistakes PRIVATE rdmacm)
add_executable(probe_confined confined.c)
add_subdirectory(capture)

foreach(name explanations strict suppressions verdicts chaos faults profiles figures imitation
             capture commands watching top)
  anyrdma_add_python_tests(probe.${name} test_${name}.py LABELS nosan)
endforeach()
