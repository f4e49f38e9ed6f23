# anyrdma_add_fuzzer(NAME LIBRARY...) builds NAME_fuzzer.c, which defines LLVMFuzzerTestOneInput.
# Files in seeds/NAME, if there are any, are its first inputs. `make fuzz` runs it under libFuzzer;
# `make test` gives it the seeds and a few thousand variations of them.
function(anyrdma_add_fuzzer name)
  add_executable(${name}_fuzzer ${name}_fuzzer.c)
  target_link_libraries(${name}_fuzzer PRIVATE ${ARGN})
  set_target_properties(${name}_fuzzer PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzzers)
  if(ANYRDMA_SANITIZE MATCHES fuzzer)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(${name}_fuzzer PRIVATE replay.c)
    file(GLOB seeds CONFIGURE_DEPENDS seeds/${name}/*)
    anyrdma_add_test(fuzz.${name} COMMAND ${name}_fuzzer ${seeds})
  endif()
  add_dependencies(fuzzers ${name}_fuzzer)
endfunction()
add_custom_target(fuzzers)

anyrdma_add_fuzzer(packet ar_packets)
anyrdma_add_fuzzer(cm ar_cm_protocol)
anyrdma_add_fuzzer(handshake ar_kit)

anyrdma_add_fuzzer(channel Threads::Threads)
get_target_property(channel_sources ar_kit SOURCES)
list(FILTER channel_sources INCLUDE REGEX "(^|/)(channel/[a-z_]+|arena|common|fork|pool)[.]c$")
list(TRANSFORM channel_sources PREPEND ${PROJECT_SOURCE_DIR}/src/kit/ REGEX "^[^/]")
target_sources(channel_fuzzer PRIVATE ${channel_sources})
target_compile_options(channel_fuzzer PRIVATE -Wno-unused-parameter)
anyrdma_add_fuzzer(transport wire_fixture)

anyrdma_add_fuzzer(proxy proxy_fixture)
anyrdma_add_fuzzer(batch proxy_fixture ar_proxy_batches)
anyrdma_add_fuzzer(proxy_config ar_proxy_rules)

anyrdma_add_fuzzer(local ar_link_local)
target_sources(local_fuzzer PRIVATE fake_peer.c local_program.c)
foreach(name find release send lend send_at_once wake is_stalled)
  target_link_options(local_fuzzer PRIVATE LINKER:--wrap=ar_peer_${name})
endforeach()

anyrdma_add_fuzzer(options ar_probe_options)
anyrdma_add_fuzzer(profile ar_probe_options)
