// SPDX-License-Identifier: MIT OR GPL-2.0-only
// An illumos guest's whole userland. One process reads steps from the second serial port, a line each, and has drv/lab
// run them. Another copies the system log to that port, and a third names data links.
//
// The port is driven directly, so that a guest needs no terminal set-up.
#include "lab/illumos/init/init.h"

#include <sys/modctl.h>
#include <sys/psw.h>
#include <sys/sysi86.h>
#include <sys/time.h>

enum { CONSOLE = 0x3f8, STEPS = 0x2f8, LINE_STATUS = 5, DATA_READY = 0x01, CAN_SEND = 0x20 };
enum { RESET_PORT = 0xcf9, HARD_RESET = 0x06, LINE_BYTES = 1024, MAX_WORDS = 24 };

static uint8_t in(uint16_t port)
{
    uint8_t value;
    __asm__ volatile("inb %1, %0" : "=a"(value) : "d"(port));
    return value;
}

static void out(uint16_t port, uint8_t value)
{
    __asm__ volatile("outb %0, %1" : : "a"(value), "d"(port));
}

static void print(uint16_t port, const char* text)
{
    for (; *text != '\0'; ++text) {
        while ((in(port + LINE_STATUS) & CAN_SEND) == 0)
            nap();
        out(port, *text);
    }
}

// Writes up to three digits, and returns their end.
static char* format_errno(char* to, long error)
{
    for (long unit = 100; unit > 0; unit /= 10) {
        if (error >= unit || unit == 1)
            *to++ = (char)('0' + error / unit % 10);
    }
    return to;
}

// What follows `prefix` in `line`, or null.
static const char* after(const char* prefix, const char* line)
{
    while (*prefix != '\0') {
        if (*prefix++ != *line++)
            return NULL;
    }
    return line;
}

void nap(void)
{
    static const struct timespec time = {0, 10 * MICROSEC};
    (void)CALL(nanosleep, (long)&time);
}

long must(long value, const char* what)
{
    if (value >= 0)
        return value;
    char number[4] = "";
    format_errno(number, -value);
    print(CONSOLE, "WARNING: init: errno ");
    print(CONSOLE, number);
    print(CONSOLE, " from ");
    print(CONSOLE, what);
    print(CONSOLE, "\r\n");
    for (;;)
        out(RESET_PORT, HARD_RESET);
}

static boolean_t fork_a_child(void)
{
    return must(fork_process(), "fork") == 0;
}

// A program lies in /sbin, and its exit status is an errno.
static long run_program(char* words)
{
    static char* argv[MAX_WORDS + 1];
    int argc = 0;
    for (char* at = words; *at != '\0' && argc < MAX_WORDS;) {
        argv[argc++] = at;
        while (*at != '\0' && *at != ' ')
            ++at;
        if (*at == ' ')
            *at++ = '\0';
    }
    argv[argc] = NULL;
    const long pid = must(fork_process(), "fork");
    if (pid == 0) {
        MUST(chdir, (long)"/sbin");
        (void)CALL(exit, -CALL(execve, (long)words, (long)argv, (long)&argv[argc]));
    }
    return -must(await_process(pid), "waitid");
}

static _Noreturn void copy_log(long lab)
{
    static char text[LINE_BYTES + 1];
    for (;;) {
        text[MUST(read, lab, (long)text, LINE_BYTES)] = '\0';
        print(STEPS, text);
    }
}

// QEMU hands over the next byte moments after the last was taken, so only the wait for a line's start sleeps.
static long read_line(char line[static LINE_BYTES])
{
    for (long length = 0;; ++length) {
        while ((in(STEPS + LINE_STATUS) & DATA_READY) == 0) {
            if (length == 0)
                nap();
        }
        line[length] = (char)in(STEPS);
        if (line[length] == '\n' || length == LINE_BYTES - 1) {
            line[length] = '\0';
            return length;
        }
    }
}

static void report(long lab, long result)
{
    static char line[] = "done 000";
    const char* end = format_errno(line + sizeof "done", result < 0 ? -result : 0);
    MUST(write, lab, (long)line, end - line);
}

static _Noreturn void run_steps(long lab)
{
    static char line[LINE_BYTES];
    report(lab, 0); // the boot is the first step
    for (;;) {
        const long length = read_line(line);
        const char* module = after("modload ", line);
        int id;
        if (after("halt", line) != NULL)
            out(RESET_PORT, HARD_RESET);
        else if (module != NULL)
            report(lab, CALL(modctl, MODLOAD, 1, (long)module, (long)&id));
        else if (after("run ", line) != NULL)
            report(lab, run_program(line + sizeof "run"));
        else
            report(lab, CALL(write, lab, (long)line, length));
    }
}

__attribute__((force_align_arg_pointer)) _Noreturn void _start(void)
{
    (void)CALL(sysi86, SI86V86, V86SC_IOPL, PS_IOPL);
    if (fork_a_child())
        serve_link_names();
    announce_link_names();
    const long lab = MUST(open, (long)LAB_DEVICE, O_RDWR);
    if (fork_a_child())
        copy_log(lab);
    run_steps(lab);
}
