# What the command needs to check an option before the program starts.
add_library(ar_probe_options STATIC census.c command_line.c device_list.c fault_spec.c ledger.c
  pcap/format.c pcap/pcap.c pcap/private_file.c pcap/seats.c
  profile/drivers.c profile/keys.c profile/profile.c profile/reader.c profile/shipped.c
  profile/text.c strict/suppressions.c)
target_link_libraries(ar_probe_options PUBLIC ar_base)

# libbacktrace comes with gcc, and clang finds it there too. Its neighbours are only for gcc.
execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libbacktrace.a
  OUTPUT_VARIABLE libbacktrace OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT EXISTS ${libbacktrace})
  message(FATAL_ERROR "gcc's libbacktrace.a is missing: install gcc")
endif()
cmake_path(REPLACE_FILENAME libbacktrace include OUTPUT_VARIABLE gcc_headers)
set_source_files_properties(stack/symbols.c PROPERTIES COMPILE_OPTIONS -idirafter${gcc_headers})
# Its licence, which a binary must come with, is the first comment of its header.
file(READ ${gcc_headers}/backtrace.h licence)
string(FIND "${licence}" "#ifndef" length)
string(SUBSTRING "${licence}" 0 ${length} licence)
file(WRITE ${PROJECT_BINARY_DIR}/copyright.libbacktrace "${licence}")
install(FILES ${PROJECT_BINARY_DIR}/copyright.libbacktrace TYPE DOC)

add_library(ar_probe STATIC
  stack/stack.c stack/symbols.c profile/lower.c
  capture.c capture_file.c faults.c leftovers.c outage.c participant.c requests.c resources.c sites.c
  snapshot.c
  chaos/dice.c chaos/garbage.c chaos/gate.c chaos/messages.c chaos/overtaking.c chaos/poison.c
  chaos/relaxed.c chaos/requests.c
  strict/addresses.c strict/findings.c strict/freed.c strict/hold.c strict/leaks.c strict/requests.c
  layers/chaos_verbs.c layers/connections.c layers/control.c layers/fault_verbs.c
  layers/late_receive.c layers/links.c layers/observer.c layers/packets.c layers/posted.c
  layers/probe.c layers/strict_verbs.c layers/verdict.c)
target_link_libraries(ar_probe PUBLIC ar_probe_options ar_cm ar_roce ar_link_local ar_core
  ${libbacktrace})
