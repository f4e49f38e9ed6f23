# What the C tests share. They include it as "harness/NAME.h".

pkg_check_modules(VERBS_TEST_IBVERBS REQUIRED IMPORTED_TARGET GLOBAL libibverbs)

# Checks and the report of a failure, for any program.
add_library(harness_check STATIC check.c)
target_include_directories(harness_check PUBLIC ..)

# The one set-up of a QP, and a pair of them for a program with a main() of its own.
add_library(harness_qp STATIC pair.c qp.c)
target_link_libraries(harness_qp PUBLIC harness_check PkgConfig::VERBS_TEST_IBVERBS
                                        Threads::Threads)

# The runner of cases, with main(), and all that a case can use.
add_library(verbs_harness OBJECT
  blocks.c buffer.c calls.c case.c device.c end.c footprint.c log.c pages.c run.c side.c
  soft_roce.c supervisor.c trial.c work.c)
string(REPLACE , + sanitizers "${ANYRDMA_SANITIZE}") # a comma would split the expression
target_compile_definitions(verbs_harness PUBLIC VERBS_TEST_SANITIZED=$<BOOL:${sanitizers}>)
target_link_libraries(verbs_harness PUBLIC harness_qp)
