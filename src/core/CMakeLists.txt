# What the commands need of a fabric, without a device.
add_library(ar_fabric STATIC host/address.c host/fabric.c host/fabric_groups.c host/fabric_state.c)
target_link_libraries(ar_fabric PUBLIC ar_base)

add_library(ar_core STATIC
  device/counters.c device/derived_verbs.c device/device.c device/engine.c device/event_queue.c
  device/fabric_port.c device/gids.c device/grh.c device/idle.c device/limits.c device/membership.c device/numbers.c device/polling.c
  device/port.c device/route.c device/start.c host/bus.c
  host/bus_contact.c host/bus_inbox.c host/bus_names.c host/kernel.c host/netif.c
  memory/adopt.c memory/atomic.c memory/backing.c memory/buf.c memory/buffer.c memory/keys.c
  memory/locked.c memory/queue_memory.c memory/share.c process/huge_pages.c process/last_thread.c process/process.c
  process/progress.c queue/bind.c queue/channel.c queue/cq.c queue/events.c queue/paging.c
  queue/port_control.c queue/post.c queue/post_queued.c
  queue/qp.c queue/qp_check.c queue/qp_modify.c queue/qp_state.c queue/receive.c queue/responder.c
  queue/rq.c queue/sq.c queue/sq_complete.c queue/tag_list.c queue/tags.c  queue/xrc.c
  setup.c verbs/ah.c verbs/comp_channel.c verbs/context.c verbs/cq.c verbs/cq_poll.c
  verbs/dm.c verbs/mlx5_queue.c verbs/mr.c verbs/multicast.c verbs/mw.c verbs/object.c verbs/pd.c verbs/post_recv.c
  verbs/post_send.c verbs/qp.c verbs/query.c verbs/srq.c verbs/wr_builders.c verbs/xrc.c)
target_link_libraries(ar_core PUBLIC ar_fabric ar_base)
