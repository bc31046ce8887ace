// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The log, the clock, the heap, thread identity, and the conversions of errno and sockaddr. */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ktime.h>
#include <linux/sched.h>
#include <linux/socket.h>

#include "alloc.h"
#include "module.h"
#include "os/convert.h"

void rpk_log_assertion(const char *what, const char *file, int line)
{
	pr_crit("assertion failed at %s:%d: %s\n", file, line, what);
}

/* An interrupt borrows `current`, and must not pass for the loop that it interrupted. */
uintptr_t os_thread_id(void)
{
	return in_task() ? (uintptr_t)current : 1;
}

void rp_log(enum rp_log_level level, const char *line)
{
	if (level == RP_LOG_ERROR)
		pr_err("%s\n", line);
	else if (level == RP_LOG_WARNING)
		pr_warn("%s\n", line);
	else
		pr_info("%s\n", line);
}

uint64_t rp_clock_ns(void)
{
	return ktime_get_ns();
}

void os_format(char *text, size_t bytes, const char *format, va_list arguments)
{
	vsnprintf(text, bytes, format, arguments);
}

void *os_heap_alloc(size_t bytes)
{
	return rpk_alloc(bytes);
}

void os_heap_free(void *block, size_t bytes)
{
	rpk_free(block);
}

struct os_cache *os_cache_create(const char *name, size_t bytes)
{
	static atomic_t created;
	char unique[32];

	snprintf(unique, sizeof(unique), "%s_%u", name, atomic_inc_return(&created));
	return (struct os_cache *)kmem_cache_create(unique, max(bytes, sizeof(u64)), sizeof(u64), 0,
						    NULL);
}

void os_cache_destroy(struct os_cache *cache)
{
	kmem_cache_destroy((struct kmem_cache *)cache);
}

void *os_cache_alloc(struct os_cache *cache)
{
	return kmem_cache_alloc((struct kmem_cache *)cache, GFP_NOIO | (RPK_GFP & ~__GFP_ZERO));
}

void os_cache_free(struct os_cache *cache, void *object)
{
	kmem_cache_free((struct kmem_cache *)cache, object);
}
