# The topic `soak` of both suites, in each way. It is short, unless `make soak` gives it a length.

set(alone ${ANYRDMA_PYTHON} ${PROJECT_SOURCE_DIR}/tests/support/private_network.py)
set(run $<TARGET_FILE:anyrdma_cli> run)
set(local ${alone} ${run})
set(wire ${alone} env VERBS_TEST_WAY=wire ${run} --link wire)
set(proxy ${ANYRDMA_PYTHON} ${PROJECT_SOURCE_DIR}/tests/proxy/through.py ${run})

foreach(suite verbs cm)
  foreach(way local wire proxy)
    # The library would explain each of the many deaths. What malloc caches would count as in use.
    anyrdma_add_test(${suite}.soak.${way} TIMEOUT 604800 LABELS soak
      COMMAND ${${way}} --log off --
              env GLIBC_TUNABLES=glibc.malloc.tcache_count=0 $<TARGET_FILE:${suite}-test> soak)
  endforeach()
endforeach()

# Threads that change memory under traffic. The library would explain each refused request.
set(churn $<TARGET_FILE:verbs-test> churn)
foreach(way local wire proxy)
  anyrdma_add_test(churn.soak.${way} TIMEOUT 604800 LABELS soak
    COMMAND ${${way}} --log off -- ${churn})
endforeach()
anyrdma_add_test(churn.soak.jemalloc TIMEOUT 604800 LABELS soak nosan
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with_jemalloc.sh ${run} --log off -- ${churn})
