// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Formatted lines, on the system's own vsnprintf.
#include "os/os.h"

static size_t format_line(char* line, size_t bytes, const char* format, __builtin_va_list arguments)
{
    if (bytes == 0)
        return 0;
    os_format(line, bytes, format, arguments);
    size_t length = 0;
    for (; line[length] != '\0' && !(line[length] == '\n' && line[length + 1] == '\0'); ++length) {
        if (static_cast<uint8_t>(line[length]) < ' ' || line[length] == '\x7f')
            line[length] = '?';
    }
    line[length] = '\0';
    return length;
}

size_t rp_format(char* line, size_t bytes, const char* format, ...)
{
    __builtin_va_list arguments;
    __builtin_va_start(arguments, format);
    const size_t length = format_line(line, bytes, format, arguments);
    __builtin_va_end(arguments);
    return length;
}

void rp_logf(rp_log_level level, const char* format, ...)
{
    char line[256];
    __builtin_va_list arguments;
    __builtin_va_start(arguments, format);
    format_line(line, sizeof line, format, arguments);
    __builtin_va_end(arguments);
    rp_log(level, line);
}
