/*
 * Weakly ordered memory. A cell keeps every value that was stored in it, and a thread's view says
 * which is the oldest that it may still load. So a store can stay unseen for any time, and stores
 * to different cells can be seen in any order, unless a release, an acquire or a fence forbids it.
 *
 * A model defines THREADS, CELLS and HISTORY first. Each thread has its number in `self`.
 */
#include "mutant.pml"

#define RELAXED 0
#define ACQUIRE 1
#define RELEASE 1

typedef View { byte age[CELLS] };
typedef Cell { byte newest; byte storer; byte value[HISTORY]; View released[HISTORY] };

Cell cells[CELLS];
View views[THREADS];
View fenced;
hidden byte each, other;

#define NEWEST(cell) cells[cell].value[cells[cell].newest]
#define SEEN(cell) views[self].age[cell]

inline join(into, from) {
    for (each : 0 .. CELLS - 1) {
        into.age[each] = (into.age[each] < from.age[each] -> from.age[each] : into.age[each])
    };
    each = 0
}

/* A relaxed store passes on what the same thread's last one to the cell released. */
inline append(cell, number, order) {
    cells[cell].newest++;
    NEWEST(cell) = number;
    SEEN(cell) = cells[cell].newest;
    if
    :: order -> join(cells[cell].released[SEEN(cell)], views[self])
    :: !order && cells[cell].storer == self ->
        join(cells[cell].released[SEEN(cell)], cells[cell].released[SEEN(cell) - 1])
    :: else
    fi;
    cells[cell].storer = self
}

inline take(cell, result, order) {
    result = cells[cell].value[SEEN(cell)];
    if
    :: order -> join(views[self], cells[cell].released[SEEN(cell)])
    :: else
    fi
}

inline pass_fence(thread) {
    join(fenced, views[thread]);
    join(views[thread], fenced)
}

inline store(cell, number, order) {
    d_step { append(cell, number, order) }
}

inline load(cell, result, order) {
    atomic {
        do
        :: SEEN(cell) < cells[cell].newest -> SEEN(cell)++
        :: true -> break
        od;
        skip;
        d_step { take(cell, result, order) }
    }
}

inline fence_if(kept) {
    d_step {
        if
        :: kept -> pass_fence(self)
        :: else
        fi
    }
}

/* An assignment to an _Atomic variable. */
inline store_in_order(cell, number) {
    d_step { append(cell, number, RELEASE); pass_fence(self) }
}

inline swap(cell, number, result) {
    SEEN(cell) = cells[cell].newest;
    take(cell, result, ACQUIRE);
    append(cell, number, RELEASE);
    pass_fence(self)
}

inline exchange(cell, number, result) {
    d_step { swap(cell, number, result) }
}

/* Every thread passes a fence, wherever it is. Without the call, only the caller does. */
inline membarrier_if(kept) {
    d_step {
        pass_fence(self);
        for (other : 0 .. THREADS - 1) {
            if
            :: kept -> pass_fence(other)
            :: else
            fi
        };
        pass_fence(self)
    }
}

/* Reads or writes plain memory. Unless the last use happened before, that is a data race. */
inline use(cell) {
    d_step {
        assert(SEEN(cell) == cells[cell].newest);
        cells[cell].newest++;
        SEEN(cell)++
    }
}
