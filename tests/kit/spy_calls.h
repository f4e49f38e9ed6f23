/* Comes before each file of the kit's test copy, and sends its calls past the spy. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "spy.h"

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define SPY_TRY(name, failure, call) (spy_fails(#name) ? failure : call)
#define SPY_QUERY(name, failure, call) (spy.queries++, SPY_TRY(name, failure, call))
#define SPY_MAKE(name, failure, call)                                  \
    __extension__({                                                    \
        __typeof__(call) spy_made = spy_fails(#name) ? failure : call; \
        spy.live += spy_made != failure;                               \
        spy_made;                                                      \
    })
/* A destructor that refuses leaves its object alive. */
#define SPY_END(call) ((void)(spy.live -= call == 0))
/* NOLINTEND(bugprone-macro-parentheses) */

#define malloc(size) (spy.heap_bytes += (size), SPY_MAKE(malloc, NULL, malloc(size)))
#define calloc(count, size) \
    (spy.heap_bytes += (count) * (size), SPY_MAKE(calloc, NULL, calloc(count, size)))
#define aligned_alloc(...) SPY_MAKE(aligned_alloc, NULL, aligned_alloc(__VA_ARGS__))
#define free(pointer) (spy.live -= (pointer) != NULL, free(pointer))
#define mmap(...) SPY_MAKE(mmap, MAP_FAILED, mmap(__VA_ARGS__))
#define munmap(...) SPY_END(munmap(__VA_ARGS__))
#define pthread_mutex_lock(mutex) (spy.locks++, pthread_mutex_lock(mutex))

#define open(...) SPY_MAKE(open, -1, open(__VA_ARGS__))
#define memfd_create(...) SPY_MAKE(memfd_create, -1, memfd_create(__VA_ARGS__))
#define socket(...) SPY_MAKE(socket, -1, socket(__VA_ARGS__))
#define accept4(...) SPY_MAKE(accept4, -1, accept4(__VA_ARGS__))
#define epoll_create1(...) SPY_MAKE(epoll_create1, -1, epoll_create1(__VA_ARGS__))
#define timerfd_create(...) SPY_MAKE(timerfd_create, -1, timerfd_create(__VA_ARGS__))
#define close(fd) SPY_END(close(fd))
#define ftruncate(...) SPY_TRY(ftruncate, -1, ftruncate(__VA_ARGS__))
#define bind(...) SPY_TRY(bind, -1, bind(__VA_ARGS__))
#define listen(...) SPY_TRY(listen, -1, listen(__VA_ARGS__))
#define connect(...) SPY_TRY(connect, -1, connect(__VA_ARGS__))
#define send(...) SPY_TRY(send, -1, send(__VA_ARGS__))
#define epoll_ctl(fd, operation, ...)                       \
    ((operation) == EPOLL_CTL_ADD && spy_fails("epoll_ctl") \
         ? -1                                               \
         : epoll_ctl(fd, operation, __VA_ARGS__))
#define getaddrinfo(...) \
    (spy_fails("getaddrinfo") ? EAI_MEMORY : getaddrinfo(__VA_ARGS__) ?: (spy.live++, 0))
#define freeaddrinfo(list) (spy.live--, freeaddrinfo(list))

#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr
#define ibv_get_device_list(...) \
    SPY_MAKE(ibv_get_device_list, NULL, ibv_get_device_list(__VA_ARGS__))
#define ibv_free_device_list(list) (spy.live--, ibv_free_device_list(list))
#define ibv_open_device(...) SPY_MAKE(ibv_open_device, NULL, ibv_open_device(__VA_ARGS__))
#define ibv_close_device(...) SPY_END(ibv_close_device(__VA_ARGS__))
#define ibv_alloc_pd(...) SPY_MAKE(ibv_alloc_pd, NULL, ibv_alloc_pd(__VA_ARGS__))
#define ibv_alloc_parent_domain(...) \
    SPY_MAKE(ibv_alloc_parent_domain, NULL, ibv_alloc_parent_domain(__VA_ARGS__))
#define ibv_dealloc_pd(...) SPY_END(ibv_dealloc_pd(__VA_ARGS__))
#define ibv_alloc_td(...) SPY_MAKE(ibv_alloc_td, NULL, ibv_alloc_td(__VA_ARGS__))
#define ibv_dealloc_td(...) SPY_END(ibv_dealloc_td(__VA_ARGS__))
#define ibv_reg_mr(...) SPY_MAKE(ibv_reg_mr, NULL, spy_reg_mr(__VA_ARGS__))
#define ibv_dereg_mr(...) SPY_END(ibv_dereg_mr(__VA_ARGS__))
#define ibv_create_comp_channel(...) \
    SPY_MAKE(ibv_create_comp_channel, NULL, ibv_create_comp_channel(__VA_ARGS__))
#define ibv_destroy_comp_channel(...) SPY_END(ibv_destroy_comp_channel(__VA_ARGS__))
#define ibv_create_cq(...) \
    (spy.outside_thread_domain++, SPY_MAKE(ibv_create_cq, NULL, ibv_create_cq(__VA_ARGS__)))
#define ibv_create_cq_ex(context, attributes)                   \
    (spy.outside_thread_domain += !(attributes)->parent_domain, \
     SPY_MAKE(ibv_create_cq_ex, NULL, ibv_create_cq_ex(context, attributes)))
#define ibv_destroy_cq(...) SPY_END(ibv_destroy_cq(__VA_ARGS__))
#define ibv_create_qp_ex(context, attributes)                         \
    (spy.outside_thread_domain += (attributes)->pd != domain->parent, \
     SPY_MAKE(ibv_create_qp_ex, NULL, ibv_create_qp_ex(context, attributes)))
#define ibv_destroy_qp(...) SPY_END(ibv_destroy_qp(__VA_ARGS__))
#define ibv_create_srq(...) SPY_MAKE(ibv_create_srq, NULL, ibv_create_srq(__VA_ARGS__))
#define ibv_destroy_srq(...) SPY_END(ibv_destroy_srq(__VA_ARGS__))
#define ibv_post_srq_recv(...) SPY_TRY(ibv_post_srq_recv, ENOMEM, ibv_post_srq_recv(__VA_ARGS__))
#define ibv_alloc_mw(...) SPY_MAKE(ibv_alloc_mw, NULL, ibv_alloc_mw(__VA_ARGS__))
#define ibv_dealloc_mw(...) SPY_END(ibv_dealloc_mw(__VA_ARGS__))
#define ibv_modify_qp(...) SPY_TRY(ibv_modify_qp, ENOMEM, spy_modify_qp(__VA_ARGS__))
#define ibv_post_send(...) SPY_TRY(ibv_post_send, ENOMEM, ibv_post_send(__VA_ARGS__))
#define ibv_post_recv(...) SPY_TRY(ibv_post_recv, ENOMEM, ibv_post_recv(__VA_ARGS__))
#define ibv_req_notify_cq(...) SPY_TRY(ibv_req_notify_cq, ENOMEM, ibv_req_notify_cq(__VA_ARGS__))
#define ibv_get_async_event(...) spy_get_async_event(__VA_ARGS__)
/* Only polls that find something count, so that the numbering does not depend on speed. */
#define ibv_poll_cq(...)                                            \
    __extension__({                                                 \
        const int spy_found = ibv_poll_cq(__VA_ARGS__);             \
        spy_found > 0 && spy_fails("ibv_poll_cq") ? -1 : spy_found; \
    })

#define ibv_query_device(...) SPY_QUERY(ibv_query_device, ENOMEM, ibv_query_device(__VA_ARGS__))
#define ibv_query_port(...) SPY_QUERY(ibv_query_port, ENOMEM, spy_query_port(__VA_ARGS__))
#define ibv_query_gid_table(...) \
    SPY_QUERY(ibv_query_gid_table, -ENOMEM, spy_query_gid_table(__VA_ARGS__))

/* A query that the spy does not count must not slip in. */
#pragma GCC poison ibv_query_gid ibv_query_gid_ex ibv_query_pkey ibv_query_device_ex
