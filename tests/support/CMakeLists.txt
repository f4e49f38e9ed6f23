# To put before a test's command.
set(in_private_network ${ANYRDMA_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/private_network.py PARENT_SCOPE)
set(through_proxy ${ANYRDMA_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/through_proxy.py PARENT_SCOPE)
set(between_proxies ${ANYRDMA_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/between_proxies.py PARENT_SCOPE)

# anyrdma_add_soaks(PREFIX TARGET TOPIC) runs a topic on each link, as PREFIX.soak.LINK. It is
# short, unless `make soak` gives it a length.
function(anyrdma_add_soaks prefix target topic)
  set(run $<TARGET_FILE:anyrdma_cli> run)
  set(local ${in_private_network} ${run})
  set(wire ${in_private_network} env VERBS_TEST_WAY=wire ${run} --link wire)
  set(proxy ${through_proxy} ${run})
  # A soak measures the heap, where what malloc caches would count as in use.
  if(NOT topic STREQUAL churn)
    set(no_cache env GLIBC_TUNABLES=glibc.malloc.tcache_count=0)
  endif()
  if(topic STREQUAL crowd)
    set(limits ${ANYRDMA_PYTHON} ${PROJECT_SOURCE_DIR}/tests/support/ci_limits.py)
    set(labels nosan) # dozens of processes would be too slow
  endif()
  foreach(link local wire proxy)
    # The library would explain each of the many deaths and refused requests.
    anyrdma_add_test(${prefix}.soak.${link} TIMEOUT 604800 LABELS soak ${labels}
      COMMAND ${limits} ${${link}} --log off -- ${no_cache} $<TARGET_FILE:${target}> ${topic})
  endforeach()
endfunction()

add_library(rping_guard MODULE rping_guard.c)
target_link_libraries(rping_guard PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(rping_guard PROPERTIES
  C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
