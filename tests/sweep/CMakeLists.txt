# Unoptimised, the headers' inline functions have frames of their own.
foreach(level 0 2)
  add_executable(sweep_subject_o${level} subject.c)
  target_compile_options(sweep_subject_o${level} PRIVATE -O${level} -g -U_FORTIFY_SOURCE)
  target_link_libraries(sweep_subject_o${level} PRIVATE ibverbs)
  set_target_properties(sweep_subject_o${level} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

anyrdma_add_python_tests(sweep test_sweep.py LABELS nosan)
anyrdma_add_python_tests(sweep test_programs.py TIMEOUT 600 LABELS apps nosan)
set_property(TEST sweep.rping_long APPEND PROPERTY LABELS long)
