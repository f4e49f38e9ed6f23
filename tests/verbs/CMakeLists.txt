# The suite against public verbs alone. README.md says how to run it and how to add to it.

pkg_check_modules(VERBS_TEST_IBVERBS REQUIRED IMPORTED_TARGET libibverbs)

include(CheckStructHasMember)
set(CMAKE_REQUIRED_INCLUDES ${VERBS_TEST_IBVERBS_INCLUDE_DIRS})
check_struct_has_member("struct ibv_qp_ex" wr_flush infiniband/verbs.h VERBS_TEST_HAS_FLUSH)

file(GLOB sources CONFIGURE_DEPENDS harness/*.c)
add_library(verbs_harness OBJECT ${sources})
target_include_directories(verbs_harness INTERFACE .)
string(REPLACE , + sanitizers "${ANYRDMA_SANITIZE}") # a comma would split the expression
target_compile_definitions(verbs_harness PUBLIC
  VERBS_TEST_SANITIZED=$<BOOL:${sanitizers}> VERBS_TEST_HAS_FLUSH=$<BOOL:${VERBS_TEST_HAS_FLUSH}>)
target_link_libraries(verbs_harness PUBLIC PkgConfig::VERBS_TEST_IBVERBS Threads::Threads)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(verbs-test ${sources})
target_link_libraries(verbs-test PRIVATE verbs_harness)
set_target_properties(verbs-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
