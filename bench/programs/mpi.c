/* Latency and streaming bandwidth between two MPI ranks. */
#include <mpi.h>
#include <stdio.h>
#include <sys/mman.h>

#include "bench.h"

enum {
    SMALL = 8,
    LARGE = 1 << 20,
    WINDOW = 16,
};

enum tag {
    PING,
    STREAM,
    STOP,
};

static char *buffer;

static void ping(void *unused)
{
    (void)unused;
    MPI_Send(buffer, SMALL, MPI_BYTE, 1, PING, MPI_COMM_WORLD);
    MPI_Recv(buffer, SMALL, MPI_BYTE, 1, PING, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void move_window(bool sending)
{
    MPI_Request requests[WINDOW];

    for (int i = 0; i < WINDOW; i++) {
        if (sending)
            MPI_Isend(buffer, LARGE, MPI_BYTE, 1, STREAM, MPI_COMM_WORLD, &requests[i]);
        else
            MPI_Irecv(buffer, LARGE, MPI_BYTE, 0, STREAM, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
}

static void stream(void *unused)
{
    (void)unused;
    MPI_Send(buffer, 0, MPI_BYTE, 1, STREAM, MPI_COMM_WORLD);
    move_window(true);
}

static void serve(void)
{
    MPI_Status status;

    do {
        MPI_Recv(buffer, SMALL, MPI_BYTE, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        if (status.MPI_TAG == PING)
            MPI_Send(buffer, SMALL, MPI_BYTE, 0, PING, MPI_COMM_WORLD);
        else if (status.MPI_TAG == STREAM)
            move_window(false);
    } while (status.MPI_TAG != STOP);
}

static void run_pair(char **arguments)
{
    int rank;

    (void)arguments;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    bench_pin((unsigned)rank);
    buffer = bench_pages(LARGE, MAP_PRIVATE);
    if (rank == 0) {
        double latency_us = bench_time_us(bench_duration_ns, ping, NULL) / 2;
        double window_us = bench_time_us(bench_duration_ns, stream, NULL);

        printf("{\"latency_us\": %g, \"gb_per_s\": %g}\n", latency_us,
               (double)WINDOW * LARGE / window_us / 1000);
        MPI_Send(buffer, 0, MPI_BYTE, 1, STOP, MPI_COMM_WORLD);
    } else {
        serve();
    }
    MPI_Finalize();
}

int main(int argc, char **argv)
{
    static const struct bench_mode modes[] = {{"pair", 0, run_pair}, {0}};

    return bench_main(argc, argv, modes);
}
