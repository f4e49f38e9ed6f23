# The suite against public verbs alone. README.md says how to run it and how to add to it.

pkg_check_modules(VERBS_TEST_IBVERBS REQUIRED IMPORTED_TARGET libibverbs)

file(GLOB sources CONFIGURE_DEPENDS *.c harness/*.c)
add_executable(verbs-test ${sources})
target_compile_definitions(verbs-test PRIVATE VERBS_TEST_SANITIZED=$<BOOL:${ANYRDMA_SANITIZE}>)
target_link_libraries(verbs-test PRIVATE PkgConfig::VERBS_TEST_IBVERBS Threads::Threads)
set_target_properties(verbs-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
