// SPDX-License-Identifier: MIT OR GPL-2.0-only
// usage: sweep sizes|symlinks|names MOUNTED_FOLDER SERVER_FOLDER
// Works through an NFS mount, and checks each step against the server's own copy.
#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MUST(condition, number) ((condition) ? (void)0 : err(1, "at %ld: %s", (long)(number), #condition))

enum { MIB = 1 << 20, NAMES = 10000 };

// Inline thresholds count headers of 130 to 250 bytes, so a range reaches well below each.
static const struct {
    ssize_t first, last;
} size_ranges[] = {{1, 8}, {760, 1040}, {3600, 4352}, {8190, 8195}, {MIB - 3, MIB + 3}},
  link_ranges[] = {{1, 5}, {1019, 1026}, {3840, 3970}, {4090, 4095}};

static char noise[2 * MIB];
static char back[2 * MIB];

// O_DIRECT makes each transfer one call of exactly that size. Asking for more than is there tests the end of file.
static void sweep_sizes(int mounted, int server)
{
    const int remote = openat(mounted, "sizes", O_RDWR | O_CREAT | O_TRUNC | O_DIRECT, 0644);
    const int local = openat(server, "sizes", O_RDONLY);
    MUST(remote >= 0 && local >= 0, 0);
    for (size_t range = 0; range < sizeof size_ranges / sizeof *size_ranges; ++range) {
        for (ssize_t size = size_ranges[range].first; size <= size_ranges[range].last; ++size) {
            const char* data = noise + size % 1009;
            MUST(pwrite(remote, data, size, 0) == size, size);
            MUST(pread(local, back, sizeof back, 0) == size && memcmp(back, data, size) == 0, size);
            memset(back, 0, size);
            MUST(pread(remote, back, size % 7 == 0 ? size + 9000 : size, 0) == size, size);
            MUST(memcmp(back, data, size) == 0, size);
        }
    }
}

// A link made on the server cannot be in the client's cache.
static void sweep_symlinks(int mounted, int server)
{
    for (size_t range = 0; range < sizeof link_ranges / sizeof *link_ranges; ++range) {
        for (ssize_t size = link_ranges[range].first; size <= link_ranges[range].last; ++size) {
            char name[32];
            char* text = strndup(noise + size, size);
            snprintf(name, sizeof name, "sent-%zd", size);
            MUST(symlinkat(text, mounted, name) == 0, size);
            MUST(readlinkat(server, name, back, sizeof back) == size && memcmp(back, text, size) == 0, size);
            snprintf(name, sizeof name, "fetched-%zd", size);
            MUST(symlinkat(text, server, name) == 0, size);
            MUST(readlinkat(mounted, name, back, sizeof back) == size && memcmp(back, text, size) == 0, size);
            free(text);
        }
    }
}

static void list_names(int mounted, int server)
{
    static char seen[NAMES];
    for (int number = 0; number < NAMES; ++number) {
        char name[32];
        snprintf(name, sizeof name, "%d-name", number);
        MUST(faccessat(server, name, F_OK, 0) == 0 || mknodat(server, name, S_IFREG | 0644, 0) == 0, number);
    }
    DIR* folder = fdopendir(mounted);
    int count = 0;
    for (const struct dirent* entry; (entry = readdir(folder)) != NULL;) {
        const long number = strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.')
            MUST(number < NAMES && seen[number]++ == 0 && ++count, number);
    }
    MUST(count == NAMES, count);
}

int main(int argc, char** argv)
{
    MUST(argc == 4, argc);
    const int mounted = open(argv[2], O_RDONLY | O_DIRECTORY);
    const int server = open(argv[3], O_RDONLY | O_DIRECTORY);
    MUST(mounted >= 0 && server >= 0, 0);
    for (unsigned at = 0, state = 1; at < sizeof noise; ++at) {
        state = state * 1103515245 + 12345;
        noise[at] = (char)('a' + (state >> 16) % 26);
    }
    if (strcmp(argv[1], "sizes") == 0)
        sweep_sizes(mounted, server);
    else if (strcmp(argv[1], "symlinks") == 0)
        sweep_symlinks(mounted, server);
    else
        list_names(mounted, server);
    return 0;
}
