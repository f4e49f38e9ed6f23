anyrdma_add_command(perf
  channel_traffic.c client.c failure.c histogram.c main.c options.c pattern.c report.c server.c
  session.c verbs_traffic.c worker.c)
target_link_libraries(anyrdma_perf PRIVATE anyrdma ar_cli ibverbs jansson Threads::Threads)
