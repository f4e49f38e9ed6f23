#include "cli/top_screen.h"

#include <curses.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "base/clock.h"
#include "cli/cli.h"
#include "cli/process_stats_table.h"
#include "cli/top_order.h"

enum {
    ESCAPE_MS = 100, /* how long the rest of a key's sequence may take */
    SIDE_STEP = 8,
};

static const struct {
    char key;
    const char *name;
} orders[AR_ORDER_COUNT] = {[AR_BY_PID] = {'p', "Pid"},
                            [AR_BY_NAME] = {'n', "Name"},
                            [AR_BY_SENT] = {'s', "Sent"},
                            [AR_BY_RECEIVED] = {'r', "Received"},
                            [AR_BY_SERVED] = {'v', "serVed"}};

static struct {
    json_t *report;
    enum ar_top_order order;
    char *table;
    int line_count;
    int top;  /* the first line that is shown */
    int left; /* and the first column */
    bool has_keyboard;
    sigset_t waiting_mask;
} view;

static volatile sig_atomic_t ending_signal;

static void note_signal(int number)
{
    ending_signal = number;
}

/* They get through only during a wait, so that none is missed just before one. */
static void take_signals(void)
{
    static const int endings[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE,
                                  SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU};
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGWINCH);
    for (size_t i = 0; i < ar_countof(endings); i++)
        sigaddset(&signals, endings[i]);
    sigprocmask(SIG_BLOCK, &signals, &view.waiting_mask);
    for (size_t i = 0; i < ar_countof(endings); i++)
        if (signal(endings[i], note_signal) == SIG_IGN)
            signal(endings[i], SIG_IGN);
}

void ar_top_screen_close(void)
{
    if (!isendwin())
        endwin();
}

bool ar_top_screen_open(void)
{
    /* These would pin the size. */
    unsetenv("LINES");
    unsetenv("COLUMNS");
    if (!isatty(STDOUT_FILENO) || !newterm(NULL, stdout, stdin))
        return false;
    /* ncurses itself restores the terminal on a suspend, and takes it again afterwards. */
    take_signals();
    atexit(ar_top_screen_close);
    view.has_keyboard = isatty(STDIN_FILENO);
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    nodelay(stdscr, true);
    set_escdelay(ESCAPE_MS);
    typeahead(-1);
    return true;
}

static int page_lines(void)
{
    return LINES > 1 ? LINES - 1 : 1;
}

static int clamp(int value, int most)
{
    value = value < most ? value : most;
    return value > 0 ? value : 0;
}

/* Draws the characters that lie wholly in view. Returns the width of the line. */
static int draw_line(int row, const char *line, const char *end)
{
    int column = 0;

    while (line < end) {
        wchar_t character = L'?';
        const int length = mbtowc(&character, line, (size_t)(end - line));
        const int width = wcwidth(character);

        if (width > 0 && column >= view.left && column + width <= view.left + COLS)
            mvaddnwstr(row, column - view.left, &character, 1);
        else if (!width && column > view.left && column < view.left + COLS)
            addnwstr(&character, 1);
        column += width > 0 ? width : 0;
        line += length > 0 ? length : 1;
    }
    return column;
}

/* Returns the width of the widest line in view. */
static int draw_table(void)
{
    const char *line = view.table;
    int widest = 0;

    erase();
    for (int row = -view.top; row < page_lines() && *line; row++) {
        const char *end = strchr(line, '\n');
        const int width = row < 0 ? 0 : draw_line(row, line, end);

        widest = width > widest ? width : widest;
        line = end + 1;
    }
    return widest;
}

static void draw_hint(void)
{
    char hint[160];
    int length = snprintf(hint, sizeof(hint), "Quit  arrows scroll %d-%d/%d  sort:", view.top + 1,
                          clamp(view.top + page_lines(), view.line_count), view.line_count);

    for (enum ar_top_order order = 0; order < AR_ORDER_COUNT; order++)
        length += snprintf(hint + length, sizeof(hint) - (size_t)length,
                           order == view.order ? " [%s]" : " %s", orders[order].name);
    mvaddnstr(LINES - 1, 0, hint, COLS);
    mvchgat(LINES - 1, 0, -1, A_REVERSE, 0, NULL);
}

static void draw(void)
{
    view.top = clamp(view.top, view.line_count - page_lines());

    const int left = clamp(view.left, draw_table() - COLS);
    if (left != view.left) {
        view.left = left;
        draw_table();
    }
    if (LINES > 1)
        draw_hint();
    refresh();
}

static void make_table(void)
{
    size_t size = 0;

    free(view.table);

    FILE *out = open_memstream(&view.table, &size);
    if (!out)
        ar_cli_fail(EXIT_FAILURE, "out of memory");

    json_t *sorted = ar_top_sort(view.report, view.order);
    ar_process_stats_print(out, sorted);
    json_decref(sorted);
    if (fclose(out))
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    view.line_count = 0;
    for (size_t i = 0; i < size; i++)
        view.line_count += view.table[i] == '\n';
}

void ar_top_screen_show(json_t *report)
{
    json_decref(view.report);
    view.report = json_incref(report);
    make_table();
    draw();
}

static void take_letter(int letter)
{
    if (letter == 'q')
        exit(EXIT_SUCCESS);
    for (enum ar_top_order order = 0; order < AR_ORDER_COUNT; order++) {
        if (letter == orders[order].key) {
            view.order = order;
            view.top = 0;
            make_table();
        }
    }
}

static void take_key(int key)
{
    switch (key) {
    case KEY_UP:
    case KEY_DOWN:
        view.top += key == KEY_UP ? -1 : 1;
        break;
    case KEY_PPAGE:
    case KEY_NPAGE:
        view.top += key == KEY_PPAGE ? -page_lines() : page_lines();
        break;
    case KEY_HOME:
    case KEY_END:
        view.top = key == KEY_HOME ? 0 : view.line_count;
        break;
    case KEY_LEFT:
    case KEY_RIGHT:
        view.left += key == KEY_LEFT ? -SIDE_STEP : SIDE_STEP;
        break;
    default:
        take_letter(key >= 'A' && key <= 'Z' ? key - 'A' + 'a' : key);
    }
    draw();
}

static void die_of(int number)
{
    ar_top_screen_close();
    signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &view.waiting_mask, NULL);
    raise(number);
    exit(EXIT_FAILURE);
}

void ar_top_screen_serve(uint64_t until_ns)
{
    do {
        struct pollfd keyboard = {.fd = view.has_keyboard ? STDIN_FILENO : -1, .events = POLLIN};
        const struct timespec limit = ar_to_timespec(until_ns - ar_min(until_ns, ar_now_ns()));
        const int ready = ppoll(&keyboard, 1, &limit, &view.waiting_mask);

        if (ending_signal)
            die_of(ending_signal);
        if (keyboard.revents & (POLLHUP | POLLERR))
            die_of(SIGHUP);
        /* A resize comes as a key too. */
        for (int key; view.has_keyboard && (key = getch()) != ERR;)
            take_key(key);
        /* Without a keyboard, it is a refresh that learns the new size. */
        if (ready < 0) {
            refresh();
            draw();
        }
    } while (ar_now_ns() < until_ns);
}
