target_sources(ar_kit PRIVATE
  channel/channel.c channel/flow.c channel/mr_cache.c channel/receive.c channel/send.c
  channel/socket.c channel/wait.c)
