// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The functions of program.h, and a program's entry point.
#include "lab/illumos/programs/program.h"

#include <sys/time.h>

enum { LINE_BYTES = 400, LONGEST_NUMBER = 20 };

static long lab;

void* memset(void* to, int byte, size_t bytes)
{
    void* at = to;
    __asm__ volatile("rep stosb" : "+D"(at), "+c"(bytes) : "a"(byte) : "memory");
    return to;
}

void* memcpy(void* to, const void* from, size_t bytes)
{
    void* at = to;
    __asm__ volatile("rep movsb" : "+D"(at), "+S"(from), "+c"(bytes) : : "memory");
    return to;
}

static char* put_digits(char* to, unsigned long value)
{
    if (value >= 10)
        to = put_digits(to, value / 10);
    *to = (char)('0' + value % 10);
    return to + 1;
}

void say_numbers(const char* text, const long* numbers)
{
    char line[LINE_BYTES + LONGEST_NUMBER] = "say ";
    char* end = line + sizeof "say";
    for (; *text != '\0' && end < line + LINE_BYTES; ++text) {
        if (*text != '%') {
            *end++ = *text;
            continue;
        }
        const long value = *numbers++;
        if (value < 0)
            *end++ = '-';
        end = put_digits(end, value < 0 ? -(unsigned long)value : (unsigned long)value);
    }
    (void)CALL(write, lab, (long)line, end - line);
}

void step(const char* line, size_t bytes)
{
    (void)succeeded(CALL(write, lab, (long)line, (long)bytes), "a step");
}

long succeeded(long result, const char* what)
{
    if (result < 0) {
        say("errno % from this call:", -result);
        say(what);
        (void)CALL(exit, -result);
    }
    return result;
}

boolean_t same(const char* left, const char* right)
{
    while (*left != '\0' && *left == *right)
        ++left, ++right;
    return *left == *right;
}

long number(const char* text)
{
    long value = 0;
    for (; *text >= '0' && *text <= '9'; ++text)
        value = 10 * value + (*text - '0');
    return value;
}

uint32_t ipv4_address(const char* text)
{
    uint32_t address = 0;
    for (int shift = 0; shift < 32; shift += 8) {
        address |= (uint32_t)number(text) << shift;
        while (*text != '\0' && *text++ != '.')
            continue;
    }
    return address;
}

void sleep_ms(long milliseconds)
{
    const struct timespec time = {milliseconds / MILLISEC, milliseconds % MILLISEC * MICROSEC};
    (void)CALL(nanosleep, (long)&time);
}

// The stack holds argc, and then argv.
__attribute__((used)) static void enter(long* stack)
{
    lab = CALL(open, (long)LAB_DEVICE, O_WRONLY);
    (void)CALL(exit, main((int)stack[0], (char**)(stack + 1)));
}

__asm__(".text; .globl _start; _start: mov %rsp, %rdi; and $-16, %rsp; call enter");
