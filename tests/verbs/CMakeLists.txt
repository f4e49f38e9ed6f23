# The suite against public verbs alone. README.md says how to run it and how to add to it.

add_executable(verbs-test
  atomics.c builders.c capacity.c channels.c churn.c completions.c contention.c datagrams.c domains.c errors.c
  events.c flush.c fork.c halts.c halves.c hooks.c huge.c memory.c objects.c order.c paging.c
  passive.c peers.c pinned.c posting.c precedence.c process.c protection.c queries.c regions.c revoke.c sandbox.c
  scale.c sequences.c sharing.c soak.c spooling.c srq.c states.c tags.c threads.c transfer.c unchanged.c
  unmapping.c waking.c windows.c words.c xrc.c)
target_link_libraries(verbs-test PRIVATE verbs_harness)
set_target_properties(verbs-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# verbs_variant(NAME [OPTIONS OPTION...] [SET NAME=VALUE...] [THROUGH WORD...] [LABELS LABEL...]
#               CASES PATTERN...) runs some cases under `anyrdma run OPTION...`.
function(verbs_variant name)
  cmake_parse_arguments(PARSE_ARGV 1 variant "" "" "OPTIONS;SET;THROUGH;LABELS;CASES")
  list(TRANSFORM variant_SET PREPEND VERBS_TEST_)
  # Each case has a time limit of its own.
  anyrdma_add_test(verbs.${name} TIMEOUT 604800 LABELS ${variant_LABELS}
    COMMAND ${variant_THROUGH} env ${variant_SET} $<TARGET_FILE:anyrdma_cli> run ${variant_OPTIONS}
            -- $<TARGET_FILE:verbs-test> ${variant_CASES})
endfunction()

set(mapped OPTIONS --zerocopy always --process-vm off SET WAY=mapped)
set(process_vm OPTIONS --zerocopy off --process-vm always SET WAY=process_vm)
set(ring OPTIONS --zerocopy off --process-vm off SET WAY=ring)
set(wire OPTIONS --link wire SET WAY=wire THROUGH ${in_private_network})
set(proxy THROUGH ${through_proxy})
set(adapter THROUGH ${between_proxies})
set(across OPTIONS --devices 2 SET TARGET_DEVICE=anyrdma1)

# The topics whose outcome depends on how bytes travel, those of them that watch or change memory
# meanwhile, and those that wait for a dead peer.
set(data atomics errors flush fork order passive paging precedence regions sequences tags transfer
         windows)
set(changes halves pinned protection unmapping words)
set(failures peers revoke ^peers/datagrams_*)
set(all_short ^huge ^capacity ^threads ^contention ^waking ^soak ^churn)

verbs_variant(default CASES ${all_short})
verbs_variant(mapped ${mapped} CASES ${data} ${failures} halts memory)
verbs_variant(process_vm ${process_vm} CASES ${data} ${failures} halts)
verbs_variant(ring ${ring} CASES ${data} ${failures} spooling)
verbs_variant(proxy ${proxy} CASES transfer datagrams flush passive fork xrc)
verbs_variant(adapter ${adapter} CASES ${all_short})
verbs_variant(changes.mapped ${mapped} CASES ${changes} unchanged ^halves)
verbs_variant(changes.process_vm ${process_vm} CASES ${changes} churn)
verbs_variant(changes.ring ${ring} CASES ${changes} churn)
verbs_variant(changes.wire ${wire} CASES ${changes})
verbs_variant(changes.proxy ${proxy} CASES pinned protection unmapping words)
# A receiver fetches from adopted pages only where it may use process_vm_readv.
verbs_variant(changes.adopting OPTIONS --zerocopy always CASES unchanged/send_*)
verbs_variant(infiniband OPTIONS --link-layer ib SET API=extended
              CASES transfer datagrams queries errors xrc)
verbs_variant(unlocked SET API=unlocked
              CASES order passive channels waking srq windows posting sequences)
verbs_variant(wire ${wire} CASES ${data} datagrams srq states xrc/stopped_*)
verbs_variant(across ${across} CASES transfer datagrams errors revoke)
# These keep the rules, so all that --chaos does must leave their results alone.
set(lawful flush order passive sequences srq states tags transfer xrc/*_srq*)
verbs_variant(chaos OPTIONS --chaos=1 CASES ${lawful})
verbs_variant(chaos.wire ${wire} OPTIONS --chaos=2 SET API=extended CASES order sequences)
verbs_variant(threads LABELS threads CASES threads contention waking)
verbs_variant(threads_mapped ${mapped} SET API=extended LABELS threads CASES threads)

# `make test-verbs` runs every case in every way.
verbs_variant(long.default LABELS long CASES huge capacity)
verbs_variant(long.mapped ${mapped} LABELS long CASES *)
verbs_variant(long.process_vm ${process_vm} LABELS long CASES *)
verbs_variant(long.ring ${ring} LABELS long CASES *)
verbs_variant(long.infiniband OPTIONS --link-layer ib SET API=extended LABELS long CASES * ^huge)
verbs_variant(long.unlocked SET API=unlocked LABELS long CASES * ^huge)
verbs_variant(long.wire ${wire} LABELS long CASES *)
verbs_variant(long.across ${across} LABELS long CASES * ^huge)
verbs_variant(long.proxy ${proxy} LABELS long CASES *)
verbs_variant(long.adapter ${adapter} LABELS long CASES *)

anyrdma_add_soaks(verbs verbs-test soak)
anyrdma_add_soaks(churn verbs-test churn)
anyrdma_add_test(churn.soak.jemalloc TIMEOUT 604800 LABELS soak nosan
  COMMAND ${PROJECT_SOURCE_DIR}/tests/support/with_jemalloc.sh
          $<TARGET_FILE:anyrdma_cli> run --log off -- $<TARGET_FILE:verbs-test> churn)
