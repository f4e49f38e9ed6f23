/*
 * The side channel between the processes of a case, which does not use the device. Process 0 has
 * a socket to each of the others, and talks to one of them at a time: its peer.
 */
#pragma once

#include <sys/types.h>

#include "case.h"

extern int rank;

/* By custom, process 0 posts requests and the others are their targets. */
static inline bool initiator(void)
{
    return rank == 0;
}

static inline bool target(void)
{
    return rank != 0;
}

/* Chooses the peer of process 0, which is process 1 at first. */
void talk_to(int number);
pid_t peer_pid(void);

/* Sends `size` bytes to the peer, and receives as many. The process sleeps while it waits. */
void exchange(const void *mine, void *theirs, size_t size);
uint64_t exchange_number(uint64_t mine);
/* Waits until the peer has come as far. */
#define MEET() ((void)AT(exchange_number(0)))

/* Both processes call it: a socket by which one thread of each can talk, after use_channel(). */
int new_channel(void);
void use_channel(int channel);

/* Both processes call it: keeps their calling threads on different cores, if there are two. */
void take_own_core(void);

/* A flag that a busy peer can watch without a system call. */
void raise_flag(int value);
int peer_flag(void);

/* Each returns once the signal has taken effect. */
void kill_peer(void);
void stop_peer(void);
void continue_peer(void);
/* Tells the others not to wait for this process at the end of the case. */
void leave_case(void);
/* Sleeps until the peer kills this process. */
_Noreturn void await_death(void);

/* Runs `body` in a forked child. */
pid_t start_child(void (*body)(void *), void *argument);
void expect_child_success(pid_t child);

/* The number on the line `field` of a file like /proc/self/status. */
uint64_t proc_field(const char *path, const char *field, int base);
/* Calls `visit`, if given, for each number in a folder like /proc/self/fd, and counts them. */
size_t proc_entries(const char *path, void (*visit)(int number));
