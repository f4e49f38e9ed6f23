target_sources(ar_kit PRIVATE
  channel/backlog.c channel/buffers.c channel/channel.c channel/events.c channel/failure.c
  channel/fetch.c channel/flow.c channel/group.c channel/member.c channel/messages.c
  channel/mr_cache.c channel/options.c channel/progress.c channel/receive.c channel/send.c
  channel/socket.c channel/wait.c channel/windows.c)
