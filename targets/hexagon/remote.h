/* The calls that stub.c makes of skeleton.c. */
#pragma once
#include "fastrpc.h"

#define SKELETON_ENTRY "farm_skel_handle_invoke"

/* Each takes a Request and gives a Reply. RUN also takes the scalars, a Passing for each buffer and all the buffers,
   and gives those that are written once more. */
enum { VOTE_METHOD = CLOSE_METHOD + 1, RUN_METHOD };

/* A voltage corner, which sets the clocks. */
enum Corner { NO_CORNER, LOW_2, LOW, LOW_PLUS, NOMINAL, NOMINAL_PLUS, TURBO };

typedef struct {
    uint64_t digest; /* of the skeleton that the stub was built with */
    uint32_t routine, corner, latency_us, unused;
} Request;

typedef struct {
    uint32_t below; /* the bytes before the element at the mins */
    uint16_t alignment, is_written;
} Passing;

enum Outcome { NO_ANSWER, DONE, STALE, MISALIGNED };

typedef struct {
    uint32_t outcome;
    int32_t code; /* that the routine returned, or the status of a vote */
    char message[504];
} Reply;
