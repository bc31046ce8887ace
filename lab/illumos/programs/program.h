// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a program of an illumos guest has in place of a C library. The step `run NAME ARG...` runs NAME.c's main, whose
// result is the step's errno.
#ifndef RDMAPORT_LAB_ILLUMOS_PROGRAMS_PROGRAM_H
#define RDMAPORT_LAB_ILLUMOS_PROGRAMS_PROGRAM_H

#include "lab/illumos/init/calls.h"

#include <sys/errno.h>

// The one place where a guest can write.
#define SCRATCH "/etc/svc/volatile"

// CALL, which says so and ends the program with the errno if it fails.
#define TRY(name, ...) succeeded(CALL(name, __VA_ARGS__), #name)

int main(int argc, char** argv);
long succeeded(long result, const char* what);

// One line of the step's output, of up to 23 words. Each % stands for the next of `numbers`.
#define say(text, ...) say_numbers(text, (const long[]){0, ##__VA_ARGS__} + 1)
void say_numbers(const char* text, const long* numbers);

// Runs one of drv/lab's steps.
#define STEP(text) step(text, sizeof(text) - 1)
void step(const char* line, size_t bytes);

boolean_t same(const char* left, const char* right);
// Decimal.
long number(const char* text);
// Dotted text, to network order.
uint32_t ipv4_address(const char* text);
void sleep_ms(long milliseconds);

void* memset(void* to, int byte, size_t bytes);
void* memcpy(void* to, const void* from, size_t bytes);

#endif
