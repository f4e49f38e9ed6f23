#include "link/roce/inquiry.h"

#include <stdlib.h>

#include "base/tuning.h"
#include "link/roce/scratch.h"
#include "link/roce/silence.h"

/* The answer repeats the question. Each process reads only its own clock's times. */
struct note {
    struct ar_remote_key key;
    uint64_t asked_ns;
    uint64_t calm_ns;
    uint32_t is_answer;
};
_Static_assert(sizeof(struct note) <= AR_HANDOVER_NOTE_BYTES, "a note fits a handover");

/* Used only by the progress thread. */
struct question {
    struct ar_list node;
    struct note note;
    uint64_t came_ns;
};

static int send_note(struct ar_roce_link *link, uint32_t block, const struct note *note)
{
    size_t none = 0;

    return ar_handover_send(&link->inquiries, block, note, sizeof(*note), NULL, &none);
}

static int ask(struct ar_remotes *table, const struct ar_remote_key *key, uint64_t now_ns)
{
    struct note note;

    memset(&note, 0, sizeof(note));
    note.key = *key;
    note.asked_ns = now_ns;
    return send_note(ar_container_of(table, struct ar_roce_link, remotes), key->block, &note);
}

static void answer(struct ar_task *task)
{
    struct ar_roce_link *link = ar_container_of(task, struct ar_roce_link, answering);
    uint64_t dropped_ns;
    const uint64_t caught_up_ns = ar_silence_own_state(&link->remotes, &dropped_ns);

    ar_list_for_each(struct question, question, &link->questions, node) {
        if (question->came_ns > caught_up_ns)
            break;
        question->note.is_answer = true;
        question->note.calm_ns = dropped_ns ? ar_now_ns() - dropped_ns : UINT64_MAX;
        send_note(link, question->note.key.own_block, &question->note);
        ar_list_remove(&question->node);
        free(question);
    }
    if (!ar_list_empty(&link->questions))
        ar_task_schedule(task, ar_now_ns() + AR_CATCH_UP_NS);
}

/* Without memory it is lost, and asked again. */
static void take_question(struct ar_roce_link *link, const struct note *note)
{
    struct question *question = malloc(sizeof(*question));

    if (!question)
        return;
    *question = (struct question){.note = *note, .came_ns = ar_now_ns()};
    ar_list_append(&link->questions, &question->node);
    if (link->carrier->suspect_loss)
        link->carrier->suspect_loss(link->carrier);
    ar_silence_want_catch_up(&link->remotes);
    ar_task_schedule(&link->answering, question->came_ns);
}

static void take_note(struct ar_handover_endpoint *endpoint, struct ar_handover *handover)
{
    struct ar_roce_link *link = ar_container_of(endpoint, struct ar_roce_link, inquiries);
    struct note note;

    memcpy(&note, handover->label.note, sizeof(note));
    ar_scratch_return(handover);
    if (note.is_answer)
        ar_silence_take_answer(&link->remotes, &note.key, note.asked_ns, note.calm_ns, ar_now_ns());
    else if (note.key.own_block && note.key.own_block < AR_BLOCK_COUNT)
        take_question(link, &note);
}

static void take_refusal(struct ar_handover_endpoint *endpoint, uint32_t block)
{
    ar_silence_take_refusal(&ar_container_of(endpoint, struct ar_roce_link, inquiries)->remotes,
                            block, ar_now_ns());
}

void ar_inquiry_start(struct ar_roce_link *link)
{
    ar_list_init(&link->questions);
    link->answering.run = answer;
    link->remotes.ask = ask;
    link->remotes.confirmer = link->carrier->confirm ? link->carrier : NULL;
    link->inquiries.device = link->device;
    link->inquiries.take = take_note;
    link->inquiries.refused = take_refusal;
    ar_handover_open(&link->inquiries, AR_BUS_INQUIRIES);
}
