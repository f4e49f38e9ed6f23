/* Checks every byte of point-to-point, collective and one-sided MPI calls, on any number of ranks.
 * MPI's default handler aborts on an error, so return values need no checks. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LARGEST = 4 << 20,
    BLOCK = 100003, /* for each rank, in collectives */
    GUARD = 0xa5,
    BURST = 200,
    ADDITIONS = 50,
};

static int rank, ranks, next, previous;
static uint8_t *out, *in;

static void fail(const char *what, long detail)
{
    fprintf(stderr, "rank %d: %s is wrong at %ld\n", rank, what, detail);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static uint8_t pattern(int seed, int index)
{
    return (uint8_t)(((uint32_t)index * 2654435761U + (uint32_t)seed * 2246822519U) >> 24);
}

static void fill(uint8_t *bytes, int count, int seed)
{
    for (int i = 0; i < count; i++)
        bytes[i] = pattern(seed, i);
}

static void check(const char *what, const uint8_t *bytes, int count, int seed)
{
    for (int i = 0; i < count; i++) {
        if (bytes[i] != pattern(seed, i))
            fail(what, i);
    }
}

static void pass_round(int size)
{
    int offset = size % 7, count;
    MPI_Status status;

    fill(out + offset, size, size + rank);
    memset(in, GUARD, (size_t)size + 16);
    MPI_Sendrecv(out + offset, size, MPI_BYTE, next, 0, in + offset, size + 1, MPI_BYTE, previous,
                 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    if (count != size || in[offset + size] != GUARD)
        fail("the length of a message", size);
    check("a message", in + offset, size, size + previous);
}

/* Messages that arrive before their receives, and must be matched in order. */
static void pass_burst(void)
{
    const int size = LARGEST / BURST;
    MPI_Request requests[BURST];

    for (int i = 0; i < BURST; i++) {
        fill(out + i * size, i * i % size, i + rank);
        MPI_Isend(out + i * size, i * i % size, MPI_BYTE, next, 1, MPI_COMM_WORLD, &requests[i]);
    }
    for (int i = 0; i < BURST; i++) {
        MPI_Recv(in, size, MPI_BYTE, previous, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        check("an unexpected message", in, i * i % size, i + previous);
    }
    MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
}

static void point_to_point(void)
{
    for (int power = 1; power <= LARGEST; power *= 2) {
        for (int size = power - 1; size <= power + 1; size++)
            pass_round(size);
    }
    pass_burst();
}

static void collectives(int size)
{
    for (int root = 0; root < ranks; root++) {
        fill(in, size, rank == root ? root : -1);
        MPI_Bcast(in, size, MPI_BYTE, root, MPI_COMM_WORLD);
        check("a broadcast", in, size, root);
    }
    for (int to = 0; to < ranks; to++)
        fill(out + to * size, size, rank * ranks + to);
    MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, MPI_COMM_WORLD);
    for (int from = 0; from < ranks; from++)
        check("an all-to-all", in + from * size, size, from * ranks + rank);

    fill(out, size, rank);
    MPI_Allgather(out, size, MPI_BYTE, in, size, MPI_BYTE, MPI_COMM_WORLD);
    for (int from = 0; from < ranks; from++)
        check("a gather", in + from * size, size, from);

    MPI_Allreduce(out, in, size, MPI_BYTE, MPI_BXOR, MPI_COMM_WORLD);
    for (int i = 0; i < size; i++) {
        for (int from = 0; from < ranks; from++)
            in[i] ^= pattern(from, i);
        if (in[i] != 0)
            fail("a reduction", i);
    }
}

static void put_and_get(void)
{
    uint8_t *exposed = calloc(1, LARGEST);
    MPI_Win window;

    MPI_Win_create(exposed, LARGEST, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int size = 1; size < LARGEST; size = size * 5 + 2) {
        fill(out, size, size + rank);
        MPI_Win_fence(0, window);
        MPI_Put(out, size, MPI_BYTE, next, 3, size, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        check("a put", exposed + 3, size, size + previous);
        MPI_Get(in, size, MPI_BYTE, next, 3, size, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        check("a get", in, size, size + rank);
    }
    MPI_Win_free(&window);
    free(exposed);
}

/* Every rank draws tickets from rank 0. Their sum is right only if none was drawn twice. */
static void atomics(void)
{
    const int64_t one = 1, tickets = (int64_t)ranks * ADDITIONS;
    int64_t counter = 0, ticket, sum = 0;
    MPI_Win window;

    MPI_Win_create(&counter, sizeof(counter), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < ADDITIONS; i++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        sum += ticket;
    }
    MPI_Win_unlock_all(window);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    MPI_Win_free(&window);
    if (sum != tickets * (tickets - 1) / 2 || counter != (rank == 0 ? tickets : 0))
        fail("the sum of the tickets", sum);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    out = malloc(LARGEST + (size_t)ranks * BLOCK);
    in = malloc(LARGEST + (size_t)ranks * BLOCK);

    point_to_point();
    collectives(1);
    collectives(BLOCK);
    put_and_get();
    atomics();

    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d ranks: all data is right\n", ranks);
    MPI_Finalize();
    free(out);
    free(in);
    return 0;
}
