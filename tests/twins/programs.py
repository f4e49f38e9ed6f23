"""What must expose each faulty program."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Program:
    name: str
    symptom: str = ""  # how it fails under --chaos alone, if it must
    check: str = ""  # the check of --strict that must name it
    function: str = ""  # in that finding's stack, if not the program's name


WRONG_BYTES = "wrong bytes"
LOST_EVENT = "no event came, and the CQ has a completion"
QUEUE_FULL = "Cannot allocate memory"

PROGRAMS = (
    Program("address_not_cleared", check="address"),
    Program("flow_label_too_wide", check="address"),

    Program("send_buffer_reused", WRONG_BYTES, "buffer"),
    Program("unsignalled_buffer_reused", WRONG_BYTES, "buffer"),
    Program("later_element_changed", WRONG_BYTES, "buffer"),
    Program("large_buffer_changed", check="buffer"),
    Program("read_target_used", WRONG_BYTES),
    Program("atomic_target_watched", WRONG_BYTES),
    Program("receive_buffer_watched", WRONG_BYTES),

    Program("window_opened_by_answer", f"ibv_post_send: {QUEUE_FULL}"),
    Program("call_ended_by_answer", "has ended already"),
    Program("read_trusted_after_answer", WRONG_BYTES),
    Program("atomic_trusted_after_answer", WRONG_BYTES),
    Program("polled_only_once", "the CQ is empty"),

    Program("data_before_established", "a message came before ESTABLISHED"),
    Program("late_listener", check="late-listener", function="visit"),

    Program("one_poll_for_each_event", LOST_EVENT),
    Program("no_poll_after_arming", LOST_EVENT),
    Program("event_without_completion", "the CQ is empty"),

    Program("opcode_of_flush", "miscounted"),
    Program("length_of_send", "miscounted"),
    Program("immediate_without_flag", "miscounted"),
    Program("source_on_connection", "miscounted"),

    Program("late_ud_receive", "no completion came", "late-receive", "receive_parts"),
    Program("late_uc_receive", "no completion came", "late-receive", "receive_parts"),

    Program("send_queue_too_short", f"ibv_post_send: {QUEUE_FULL}"),
    Program("cq_too_small", "has overrun", "cq-size"),
    Program("receive_queue_too_short", f"ibv_post_recv: {QUEUE_FULL}"),
    Program("inline_never_asked_for", "ibv_post_send: "),

    Program("announce_on_other_qp", WRONG_BYTES),
    Program("write_behind_read", WRONG_BYTES, "fence"),
    Program("done_behind_read", WRONG_BYTES),
    Program("read_result_forwarded", WRONG_BYTES, "fence"),
    Program("flag_in_last_word", WRONG_BYTES),
    Program("flag_in_second_write", WRONG_BYTES),

    Program("lkey_after_free", check="freed"),
    Program("rkey_after_free", check="freed"),
    Program("receive_past_region", check="receive"),
)
