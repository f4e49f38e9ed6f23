# What a host program, or the container around it, may do to the library.

add_library(late_write STATIC late_write.c)
target_link_libraries(late_write PRIVATE harness_qp)
add_library(nulls MODULE nulls.c)
target_link_libraries(nulls PRIVATE late_write)
set_target_properties(nulls PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(host-test
  confinement.c descriptors.c exhaustion.c fresh.c interruptions.c lifetime.c neighbours.c
  signals.c)
target_link_libraries(host-test PRIVATE verbs_harness late_write)
set_target_properties(host-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

set(program $<TARGET_FILE:host-test>)
foreach(topic descriptors lifetime)
  anyrdma_add_test(host.${topic} COMMAND anyrdma_cli run -- ${program} ${topic})
endforeach()

# AddressSanitizer takes the frames that a cancelled thread leaves for an overflow.
anyrdma_add_test(host.interruptions LABELS nosan
  COMMAND anyrdma_cli run -- ${program} interruptions)
# Sanitizers need /proc, threads and address space of their own.
anyrdma_add_test(host.exhaustion LABELS nosan COMMAND anyrdma_cli run -- ${program} exhaustion)
anyrdma_add_test(host.neighbours LABELS nosan COMMAND anyrdma_cli run -- ${program} neighbours)
# A sanitizer has a handler of its own, which test_runtimes.py covers.
anyrdma_add_test(host.signals LABELS nosan COMMAND anyrdma_cli run --log off -- ${program} signals)
# One test for each, so that a skip shows. Memory that is not shared would use process_vm.
foreach(case read_only_file_system without_proc_and_sys different_pid_namespaces
             process_vm_and_membarrier_forbidden another_user)
  anyrdma_add_test(host.${case} LABELS nosan
    COMMAND anyrdma_cli run -- ${program} confinement/${case})
endforeach()
anyrdma_add_test(host.confinement.zerocopy_off LABELS nosan
  COMMAND anyrdma_cli run --zerocopy off -- ${program} confinement)

anyrdma_add_python_tests(host test_bystanders.py LABELS uninstrumented)
anyrdma_add_python_tests(host test_runtimes.py LABELS nosan)
