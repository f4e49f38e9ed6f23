/*
 * The options of `anyrdma run`. Each is also an ANYRDMA_* variable, which the library reads.
 *
 * A new option is a field of struct ar_options and a row of the table in options.c. Parsing,
 * validation, the variable, help, the man page and shell completion all follow from that row.
 */
#pragma once

#include "base/log.h"

enum ar_choice {
    AR_AUTO,
    AR_OFF,
    AR_ALWAYS,
};

enum ar_link_layer {
    AR_LINK_LAYER_ETHERNET,
    AR_LINK_LAYER_IB,
};

enum ar_link_choice {
    AR_LINK_BY_DESTINATION,
    AR_LINK_WIRE,
};

/* As the value of `net`: every interface. No interface can have this name. */
#define AR_ALL_INTERFACES "all"

enum ar_strictness {
    AR_STRICT_OFF,
    AR_STRICT_WARN,
    AR_STRICT_FAIL,
};

struct ar_options {
    enum ar_choice zerocopy;   /* peers map registered memory */
    enum ar_choice process_vm; /* peers reach it with process_vm_readv and process_vm_writev */
    enum ar_link_layer link_layer;
    const char *net; /* NULL, AR_ALL_INTERFACES, or the name of one; `link` can imply it */
    enum ar_link_choice link;
    const char *proxy;    /* NULL, or the socket of the proxy that stands for the host */
    const char *affinity; /* of the progress thread: see base/placement.h */
    enum ar_log_level log_level;
    const char *counters_file; /* NULL, or where to append the device's counts at exit */
    const char *log_file;
    enum ar_strictness strict;
    const char *strict_skip;
    const char *fault;
    const char *profile;
    const char *capture;
};

/* The options in force, read from the environment at the first call. */
const struct ar_options *ar_options(void);

/* The kind of an option decides the type of its field. Text that is not set is NULL. */
enum ar_option_kind {
    AR_OPTION_CHOICE, /* an enum: the index of the word in `choices` */
    AR_OPTION_FLAG,   /* bool */
    AR_OPTION_NUMBER, /* uint64_t */
    AR_OPTION_TEXT,   /* const char * */
    AR_OPTION_PATH,   /* const char *, which the command makes absolute */
    AR_OPTION_LIST,   /* const char *: each use of the option, joined by AR_OPTION_SEPARATOR */
};

#define AR_OPTION_SEPARATOR ";"

struct ar_option {
    const char *name; /* without the dashes */
    enum ar_option_kind kind;
    size_t field;               /* offset in struct ar_options */
    const char *const *choices; /* ends with NULL */
    const char *placeholder;    /* what help calls a value that is not a choice */
    const char *implied;        /* if set, --NAME alone means this and a value needs --NAME=VALUE */
    const char *initial;        /* the value when none is given, or NULL */
    const char *help;
    bool (*is_valid)(const char *text); /* may be NULL */
};

extern const struct ar_option ar_option_table[];
extern const size_t ar_option_count;

/* A short text that is returned by value. */
struct ar_option_text {
    char text[128];
};

/* The option's variable, such as ANYRDMA_LINK_LAYER. */
struct ar_option_text ar_option_variable(const struct ar_option *option);

/* What the option accepts, such as "auto|off|always" or "FILE". */
struct ar_option_text ar_option_accepted(const struct ar_option *option);

/* Stores a value, which must outlive `options`. False, with nothing stored, if it is not valid. */
bool ar_option_parse(const struct ar_option *option, const char *value, struct ar_options *options);
