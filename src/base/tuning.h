/*
 * The constants of the data path's heuristics, with their reasons. None decides a result, only how
 * soon it comes. They count time or bytes: a count of polls says nothing about how long it takes.
 */
#pragma once

#include "base/clock.h"

/* Reading the clock costs about one empty poll, so a loop of polls reads it only this often. */
#define AR_POLLS_PER_CLOCK 16

/* Guards (base/guard.c) */

/* Evicting a biased thread costs microseconds, and a lock 10 ns. Longer than AR_BACKSTOP_NS. */
#define AR_BIAS_AFTER_NS (4 * AR_MS)
/* A bias that lasted so long has paid for its eviction, and outlives a visit by the progress
 * thread. */
#define AR_BIAS_PAYS_NS (500 * AR_US)
/* A thread that keeps a guard keeps its cache lines, so a waiter bears with that for a while. */
#define AR_GUARD_TURN_NS (2 * AR_US)
/* About what it costs to sleep and be woken. A holder that takes longer may be off its CPU. */
#define AR_GUARD_SPIN_NS (15 * AR_US)

/* Who serves an engine (core/device/polling.c) */

/* How often the progress thread checks that a program still polls. */
#define AR_TICK_NS AR_MS
/* With more polled engines than this the ticks grow apart, or they would take a core. */
#define AR_ENGINES_PER_TICK 512
/* One empty poll does not make a poller. */
#define AR_POLLING_AFTER_NS (2 * AR_US)
/* A program that arms its CQs will probably sleep soon, and ending a watch costs a membarrier. */
#define AR_ARMED_POLLING_AFTER_NS AR_MS
/* A thread whose polls came up empty this lately has time to make a poster's system call. */
#define AR_SPINNING_NS (3 * AR_US)
/* Each poll takes the CQ's cache line from a thread that is posting, so an empty one rests. */
#define AR_POLLER_REST_NS 300
/* A poller sleeps for a taken engine, whose holder may need its CPU, but it has other CQs too. */
#define AR_POLLER_PATIENCE_NS (100 * AR_US)
/* The progress thread comes back to an engine that it found taken, and later each time. */
#define AR_REVISIT_NS (50 * AR_US)
#define AR_LONGEST_REVISIT_NS (4 * AR_MS)

/* The progress thread (core/process/progress.c) */

/* It lingers after serving a passive process, so that a streaming peer need not wake it. */
#define AR_LINGER_NS (4 * AR_US)
/* Changing its CPU takes three system calls and a migration. */
#define AR_MOVE_PERIOD_NS AR_MS

/* The bus (core/host) */

/* Sockets that a device keeps to other processes, and as many from them. */
#define AR_BUS_SOCKETS 16
/* For a peer's socket and ours, and the two descriptors that a message can bring. */
#define AR_BUS_SPARE_FDS 4
/* A socket holds about 200 KiB. Messages that may be lost fill so many for a stopped process. */
#define AR_BUS_MOST_SPILLS 8
/* After a shortage of descriptors or memory. */
#define AR_BUS_RETRY_NS (10 * AR_MS)
/* How soon the death of a peer is noticed while there is no socket to it, by reading one word ...
 */
#define AR_BUS_SWEEP_NS (500 * AR_MS)
/* ... or, where none is shared, by connecting. That wakes the peer, so it becomes rarer. */
#define AR_BUS_LONGEST_PROBE_NS (2 * AR_SECOND)
/* A device with room for a socket tries again to keep one, so that it need not wake while idle. */
#define AR_BUS_FIRST_RETURN_NS (4 * AR_SECOND)
#define AR_BUS_LONGEST_RETURN_NS (64 * AR_SECOND)

/* A poller that finds nothing (core/device/idle.c) */

/* With a core to itself it yields rarely: an answer from a peer that polls comes far sooner. */
#define AR_YIELD_AFTER_NS (8 * AR_US)
/* It gets back there in small steps, since the scheduler ignores some yields on a busy core. */
#define AR_YIELD_STEP_NS 125
/* A yield that takes less has let no other thread run. */
#define AR_LONE_YIELD_NS 1200
/* One that takes more went to a thread that keeps its whole time slice. */
#define AR_SLICE_NS (500 * AR_US)
/* After losing so much to such threads, it yields no more until the period ends. */
#define AR_BEARABLE_LOSS_NS (4 * AR_MS)
#define AR_YIELD_PERIOD_NS (100 * AR_MS)
/* Meanwhile it naps, once a peer that had a CPU would have answered. Timer slack adds 50 µs. */
#define AR_NAP_AFTER_NS (20 * AR_US)
#define AR_NAP_NS (5 * AR_US)
/* A progress thread that has work and ends no round in this time lacks a CPU. Above its turns. */
#define AR_STARVED_NS (250 * AR_US)
/* Once it has, the machine is crowded, and it probably will again. */
#define AR_STARVED_AGAIN_NS (30 * AR_US)
/* The poller then waits for it, but not longer than this: it may be blocked instead. */
#define AR_MAKE_WAY_NS (2 * AR_MS)

/* Sleeping programs (core/verbs/comp_channel.c, core/queue/channel.c, link/local/wake.c) */

/* ibv_get_cq_event polls for as long as a sleeping peer takes to wake and answer ... */
#define AR_EVENT_SPIN_NS (120 * AR_US)
/* ... if its last wait was shorter than this. */
#define AR_SHORT_WAIT_NS (2 * AR_EVENT_SPIN_NS)
/*
 * When a progress thread takes over from a program that was left to serve itself and computes, or
 * from a sender that died before it signalled. Each period costs a busy process one wake-up.
 */
#define AR_BACKSTOP_NS (2 * AR_MS)
/* Descriptors of peers' channels take at most this part of the process's limit, and this many. */
#define AR_CHANNEL_FD_SHARE 32
#define AR_MOST_CHANNEL_FDS 64
/* The first few are asked for at once, and further ones by a ring pair that has often lacked one.
 */
#define AR_EAGER_CHANNEL_FDS 4
#define AR_MISSES_BEFORE_ASKING 16

/* Passing descriptors (link/local/turn.c) */

/* Messages with descriptors in one turn, which saves round trips to a peer that gets many. */
#define AR_LOANS_PER_TURN 4
/* Descriptors that all peers together may have on their way to one process. */
#define AR_FDS_IN_FLIGHT 16
/* A silent peer loses its turn after this, plus so many times the usual turn, up to a bound. */
#define AR_FIRST_TURN_NS (2 * AR_MS)
#define AR_TURN_PATIENCE_FACTOR 6
#define AR_LONGEST_TURN_NS (250 * AR_MS)

/* Rings (link/local) */

/* A new area holds this part of the ring pairs that its peer has, since it lasts until its last. */
#define AR_AREA_SHARE 8
#define AR_MOST_AREA_SLOTS 16
/* A sender that polls wakes a peer's thread after this: for a peer that claims to poll ... */
#define AR_PATIENCE_NS (8 * AR_US)
#define AR_PATIENCE_NS_PER_LINE 32
#define AR_PATIENCE_BYTES_PER_NS 4
/* ... and for one that has to wake up first. */
#define AR_WAKING_PATIENCE_NS (200 * AR_US)
/* One-sided requests then avoid the ring for a while: longer, if the peer soon fails us again. */
#define AR_RELAPSE_NS (100 * AR_US)
#define AR_PASSIVE_NS (20 * AR_US)
#define AR_LONGEST_PASSIVE_NS (100 * AR_MS)
/*
 * Programs that answer a write with a write spin on memory once theirs has completed, where they
 * serve no ring. So its completion waits this long for the next write, which brings it along.
 */
#define AR_ANSWER_NS (50 * AR_US)
/* A ring pair that was idle for so long is no longer worth a look at every poll. */
#define AR_UNWATCH_NS AR_MS
/* Lines that one poll handles, so that the first completions reach the program early. */
#define AR_POLL_BUDGET_LINES 64
/* In a stream, how far ahead each side prefetches. */
#define AR_WRITE_AHEAD_LINES 8
#define AR_READ_AHEAD_LINES 4
/* From this size on, one mapped copy by the receiver beats two through the ring. */
#define AR_PULL_BYTES 4096
/* After a receiver could not reach our memory, this many sends carry their data. */
#define AR_BY_VALUE_SENDS 32
/* Finding out whether memory is shared costs its owner more than a few copies do. */
#define AR_USES_BEFORE_ASKING 4
/*
 * A sender can outrun a receiver's reposting as no network does. So where messages have been
 * flowing, one that finds no receive waits this long before it is refused or dropped.
 */
#define AR_RELIABLE_GRACE_NS (100 * AR_US)
#define AR_UNRELIABLE_GRACE_NS (20 * AR_MS)
/* An unreliable QP that has used that up earns it back with each message, or by a rest. */
#define AR_GRACE_PER_MESSAGE_NS (20 * AR_US)
#define AR_GRACE_REST_NS (200 * AR_MS)
/* An unreliable sender that finds no room looks this soon whether the peer is stopped ... */
#define AR_STOP_CHECK_NS (2 * AR_MS)
/* ... and takes it for that anyway after so long: it may be frozen, or in another PID namespace. */
#define AR_STALL_NS AR_SECOND
#define AR_UNPARK_NS (50 * AR_US)
/* A retry costs far less than an adapter's, so it comes sooner. */
#define AR_FIRST_RETRY_NS (20 * AR_US)
#define AR_LONGEST_RETRY_NS (10 * AR_MS)

/* Large requests (link/local/serve.c, split.c, bulk_way.c, core/process/huge_pages.c) */

/* The longest gap within a stream, and how long the progress thread attends one at a time. */
#define AR_STREAM_GAP_NS (100 * AR_US)
#define AR_STREAM_TURN_NS (200 * AR_US)
/* Below this, a second core saves less than it costs to tell it. */
#define AR_SPLIT_BYTES (32 << 10)
/* Waking a helper costs about what copying a tenth of such a burst does. */
#define AR_BURST_BYTES (512 << 10)
#define AR_BURST_GAP_NS (50 * AR_US)
#define AR_HELPER_WAKE_PERIOD_NS AR_MS
/* How late a helper may be with its chunks, and with the last word, before it counts as stopped. */
#define AR_HELPER_GRACE_NS (50 * AR_US)
#define AR_TAIL_GRACE_NS (3 * AR_US)
/* After waiting for one, work alone so many times as long, unless such waits are a small share. */
#define AR_HELPER_PENALTY 32
#define AR_BEARABLE_SHARE 8
#define AR_LONGEST_PENALTY_NS AR_SECOND
/* The ring and the split copy are each timed over a window that holds many requests. */
#define AR_BULK_WINDOW_NS AR_MS
/* Between trials: short while the other way's last rate beats the current one, else long. */
#define AR_BULK_SHORT_REST_NS (8 * AR_MS)
#define AR_BULK_LONG_REST_NS (100 * AR_MS)
/* Collapsing a range into a huge page costs about what that saves on so many passes over it. */
#define AR_PASSES_BEFORE_COLLAPSE 32
/* It blocks the progress thread, which then rests so many times as long. */
#define AR_COLLAPSE_REST_FACTOR 20

/* The wire (link/roce). Its window and the sizes of its batches stand beside their buffers. */

/* Waking costs the sender too, so the progress thread waits a moment for more of a stream ... */
#define AR_WIRE_LINGER_NS (30 * AR_US)
/* ... and turns to its other work after this. */
#define AR_WIRE_TURN_NS (500 * AR_US)
/* A peer in software can be off its CPU for this long. Adapters round short time-outs up too. */
#define AR_LEAST_TIMEOUT_NS (32 * AR_MS)
/* Silence usually means such a peer, so tail probes come early only for a while after a loss. */
#define AR_CALM_TAIL_PROBE_NS (4 * AR_MS)
#define AR_LOSSY_TAIL_PROBE_NS (100 * AR_US)
#define AR_LOSSY_FOR_NS AR_SECOND
/* Until one has been measured. */
#define AR_ASSUMED_ROUND_TRIP_NS AR_MS
/* UC and UD have no window, so they are paced, or they would overflow the receiver's socket. */
#define AR_UNRELIABLE_BURST_BYTES (256 * 1024)
#define AR_UNRELIABLE_BURST_PERIOD_NS (100 * AR_US)
/* Between bursts of read responses, likewise. */
#define AR_RESPONSE_PERIOD_NS (200 * AR_US)
/* At most one congestion notification for a QP in this time, as in DCQCN. */
#define AR_CNP_PERIOD_NS (50 * AR_US)
/* Once a program has answered so many messages this quickly, an ACK waits for its answer ... */
#define AR_QUICK_REPLIES_TO_HOLD 16
#define AR_QUICK_REPLY_NS (50 * AR_US)
/* ... but only this long while the program polls on, since the peer may need it. */
#define AR_ACK_HOLD_NS (10 * AR_US)
/* How long a program's thread waits for room in a full socket before a packet counts as lost. */
#define AR_SOCKET_ROOM_WAIT_NS (2 * AR_MS)
/* A QP asks how much room there is only after so much, since asking takes a system call. */
#define AR_UNASKED_ROOM_BYTES (64 * 1024)
/* After so many looks at a nearly full socket, some milliseconds, a QP uses what room there is. */
#define AR_REFUSALS_BEFORE_SQUEEZING 64

/* What QPs on the wire share (link/roce/budget.c) */

/* What a packet takes of a socket's buffer beside its payload, and that buffer by default. */
#define AR_PACKET_OVERHEAD_BYTES 1024
#define AR_USUAL_SOCKET_BYTES (416 * 1024)
/* A remote's first window is a QP's, since many processes may begin to send to it at once. */
#define AR_BUDGET_INITIAL_BYTES (160 * 1024)
/* A turn takes a lock, so it covers a run of small messages. The longest fills a batch. */
#define AR_BUDGET_LEAST_TURN_BYTES (32 * 1024)
#define AR_BUDGET_MOST_TURN_BYTES (320 * 1024)
/* Forced turns come by the thousand. Their answers must be read before they fill the socket. */
#define AR_TURNS_PER_RECEIVE 32
/* About how long the signs of one overflow keep coming. */
#define AR_BUDGET_SHRINK_PERIOD_NS (8 * AR_MS)
/* Packets lapse after two round trips, but those of a busy machine can be very long. */
#define AR_BUDGET_MOST_PATIENCE_NS (128 * AR_MS)
/* A small part of AR_LEAST_TIMEOUT_NS, since each attempt at a dead remote may wait for a review.
 */
#define AR_BUDGET_REVIEW_NS (4 * AR_MS)

/* Steering (link/roce/steering.c) */

/* Its packets usually arrive before the call that sends them returns ... */
#define AR_STEERING_WAIT_NS (2 * AR_MS)
/* ... but may stand behind others in the socket. */
#define AR_STEERING_BACKLOG_NS (64 * AR_MS)
/* Between checks. Even the longest is a small part of a QP's usual retries. */
#define AR_STEERING_REST_NS (8 * AR_MS)
#define AR_STEERING_LONGEST_REST_NS (128 * AR_MS)
/* Half of the time after which a far peer with the shortest time-out gives up. */
#define AR_STEERING_WATCH_NS (4 * AR_LEAST_TIMEOUT_NS)
/* Opening the device waits for a seat. Without one, packets are handed over meanwhile. */
#define AR_STEERING_START_NS (400 * AR_MS)

/* Whose fault a time-out is (link/roce/silence.c, receiver.c) */

/* How soon to look whether a catch-up or an inquiry is over. A QP looks later each time. */
#define AR_CATCH_UP_NS (500 * AR_US)
#define AR_MOST_LOOK_DOUBLINGS 9
/* Under a flood the socket is never empty, but no socket holds more than this. */
#define AR_CATCH_UP_PACKETS 32768
/* On an overloaded host all remotes are late, and asking them all at once would make that worse. */
#define AR_INQUIRY_GAP_NS (32 * AR_MS)
/* An unanswered inquiry is repeated to find out whether the process has died, later each time. */
#define AR_INQUIRY_PERIOD_NS (64 * AR_MS)
#define AR_LONGEST_INQUIRY_PERIOD_NS AR_SECOND
/*
 * Overflows that never end must not keep a dead QP from failing. Even where four packets in five
 * are lost, one in a million needs more attempts. A process that answers inquiries is surely alive.
 */
#define AR_MOST_EXCUSES 56
#define AR_MOST_EXCUSES_HERE 1000
/* A live QP beside thousands of dead ones makes it look as if their remote had just woken up. */
#define AR_MOST_FORCED_EXCUSES 7
/* A receive of so many packets shows a backlog, so the socket may have overflowed. */
#define AR_BACKLOG_PACKETS 8
/* Far remotes hear of overflows twice in the shortest time-out, and so many of them at a time. */
#define AR_OVERFLOW_PERIOD_NS (AR_LEAST_TIMEOUT_NS / 2)
#define AR_OVERFLOW_NOTICES 128

/* A wait that only the program can end is explained after this long: longer than a busy peer takes.
 */
#define AR_HANG_NS (3 * AR_SECOND)
