// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What one CPU copies within a process: from one buffer into several in rotation, as rdmaport's bulk echoes do.
#include "bench/rig.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct copier {
    size_t bytes;
    size_t sinks;
    size_t copies;
    char* memory; // the source, and then the sinks
};

static void copy(void* context)
{
    struct copier* copier = context;
    memcpy(copier->memory + (1 + copier->copies++ % copier->sinks) * copier->bytes, copier->memory, copier->bytes);
}

int main(int argc, char** argv)
{
    const struct rig rig = rig_parse(argc, argv, 2, "SIZE SINKS");
    struct copier copier = {(size_t)rig_number(rig.arguments[0]), (size_t)rig_number(rig.arguments[1]), 0, NULL};
    if (copier.bytes == 0 || copier.sinks == 0)
        errx(2, "SIZE and SINKS start at 1");
    rig_pin(rig.client_cpu);
    copier.memory = calloc(1 + copier.sinks, copier.bytes);
    if (copier.memory == NULL)
        err(1, "calloc");
    memset(copier.memory, 'x', (1 + copier.sinks) * copier.bytes);
    printf("{\"mb_per_s\": %f}\n", rig_rate(&rig, copy, &copier) * (double)copier.bytes / 1e6);
    free(copier.memory);
    return 0;
}
