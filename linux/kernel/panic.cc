// SPDX-License-Identifier: MIT OR GPL-2.0-only
// cxx.mk links a copy of this into each C++ object, because objtool can only tell that a function
// never returns if it sees the function.
#include "os/os.h"

extern "C" void rpk_log_assertion(const char *what, const char *file, int line);

void os_panic(const char *what, const char *file, int line)
{
	rpk_log_assertion(what, file, line);
	__builtin_trap();
}
