#include "base/log.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/options.h"

enum {
    LINES_PER_SECOND = 20,
    RECENT_LINES = 16,
};

/* A line that comes again after this long is news again. */
#define FOLDING_NS (10 * AR_SECOND)

static struct recent_line {
    pid_t pid; /* a forked child has its own story */
    uint64_t times;
    uint64_t times_told;
    uint64_t last_ns;
    char text[AR_LOG_TEXT_BYTES];
} recent[RECENT_LINES];
/* The process that has a thread at work on them. Nobody waits: that thread may be interrupted. */
static _Atomic pid_t folding;

/* How many lines came before this one in the current second. */
static uint32_t count_line(void)
{
    static _Atomic uint64_t current_second;
    static _Atomic uint32_t lines;
    const uint64_t second = ar_now_ns() / AR_SECOND;

    if (atomic_exchange(&current_second, second) != second)
        lines = 0;
    return lines++;
}

/* False if too many lines have come in this second. */
static bool show(const char *text)
{
    const char *path = ar_options()->log_file;
    const uint32_t earlier = count_line();

    if (earlier < LINES_PER_SECOND)
        ar_log_line(path, "%s", text);
    else if (earlier == LINES_PER_SECOND)
        ar_log_line(path, "more messages in this second are not shown; --log debug shows all");
    return earlier < LINES_PER_SECOND;
}

static void tell_times(struct recent_line *line)
{
    if (line->times_told != line->times && line->pid == getpid())
        ar_log_line(ar_options()->log_file, "%.480s (%" PRIu64 " times)", line->text, line->times);
    line->times_told = line->times;
}

static void show_or_count(const char *text)
{
    const uint64_t now_ns = ar_now_ns();
    const pid_t pid = getpid();
    struct recent_line *place = recent;

    for (struct recent_line *line = recent; line < recent + RECENT_LINES; line++) {
        if (line->pid == pid && strcmp(line->text, text) == 0) {
            place = line;
            if (now_ns - line->last_ns > FOLDING_NS)
                break;
            line->last_ns = now_ns;
            if (++line->times == 10 * line->times_told)
                tell_times(line);
            return;
        }
        if (line->last_ns < place->last_ns)
            place = line;
    }
    if (!show(text))
        return;
    tell_times(place);
    *place = (struct recent_line){pid, 1, 1, now_ns, ""};
    memcpy(place->text, text, strlen(text));
}

static bool begin_folding(void)
{
    const pid_t pid = getpid();

    return atomic_exchange(&folding, pid) != pid;
}

__attribute__((destructor)) static void tell_all_times(void)
{
    if (!recent->times || !begin_folding())
        return;
    for (struct recent_line *line = recent; line < recent + RECENT_LINES; line++)
        tell_times(line);
    folding = 0;
}

bool ar_log_shows(enum ar_log_level level)
{
    return level <= ar_options()->log_level;
}

void ar_log_insist_on(const struct ar_log_lines *lines)
{
    const int saved_errno = errno;

    if (ar_options()->log_level != AR_LOG_OFF)
        ar_log_lines_write(ar_options()->log_file, lines);
    errno = saved_errno;
}

void ar_log_insist(const char *format, ...)
{
    const int saved_errno = errno;
    char text[AR_LOG_TEXT_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (ar_options()->log_level != AR_LOG_OFF)
        ar_log_line(ar_options()->log_file, "%s", text);
    errno = saved_errno;
}

void ar_log(enum ar_log_level level, const char *format, ...)
{
    const int saved_errno = errno;
    const struct ar_options *options = ar_options();
    char text[AR_LOG_TEXT_BYTES];
    va_list arguments;

    if (level > options->log_level)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (options->log_level == AR_LOG_DEBUG) {
        ar_log_line(options->log_file, "%s", text);
    } else if (begin_folding()) {
        show_or_count(text);
        folding = 0;
    } else {
        show(text);
    }
    errno = saved_errno;
}
