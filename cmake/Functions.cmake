# How a folder adds a subcommand or a test.

# anyrdma_add_command(NAME SOURCE...) makes the target anyrdma_NAME: the program, with a main() of
# its own, that `anyrdma NAME` becomes. It also needs a row in src/cli/main.c.
function(anyrdma_add_command name)
  add_executable(anyrdma_${name} ${ARGN})
  file(RELATIVE_PATH to_lib ${CMAKE_INSTALL_FULL_LIBEXECDIR}/anyrdma ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(anyrdma_${name} PROPERTIES
    OUTPUT_NAME anyrdma-${name}
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/anyrdma
    INSTALL_RPATH "$ORIGIN/${to_lib}")
  install(TARGETS anyrdma_${name} DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/anyrdma)
endfunction()

# anyrdma_add_test(NAME COMMAND WORD... [TIMEOUT SECONDS] [LABELS LABEL...]) registers a test.
# It finds the command in $ANYRDMA, and skips by printing why and exiting with status 77.
# docs/testing.md lists the labels.
function(anyrdma_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" TIMEOUT "COMMAND;LABELS")
  if(NOT test_TIMEOUT)
    set(test_TIMEOUT 120)
  endif()
  add_test(NAME ${name} COMMAND ${test_COMMAND})
  set(environment ANYRDMA=${PROJECT_BINARY_DIR}/bin/anyrdma PYTHONDONTWRITEBYTECODE=1
                  PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/support)
  set_tests_properties(${name} PROPERTIES
    SKIP_RETURN_CODE 77 TIMEOUT ${test_TIMEOUT} LABELS "${test_LABELS}"
    ENVIRONMENT "${environment}")
endfunction()

# anyrdma_add_python_tests(PREFIX FILE [TIMEOUT SECONDS] [LABELS LABEL...]) registers each method
# test_NAME of a unittest file as the test PREFIX.NAME. The file ends with harness.main().
function(anyrdma_add_python_tests prefix file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(STRINGS ${file} methods REGEX "^    def test_")
  foreach(method IN LISTS methods)
    string(REGEX REPLACE "^    def test_([a-z0-9_]+).*" "\\1" name "${method}")
    anyrdma_add_test(${prefix}.${name} ${ARGN}
      COMMAND ${ANYRDMA_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/${file} test_${name})
  endforeach()
endfunction()
