// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * rdmaport_selftest.ko: the suites and the echo services, driven through the debugfs file
 * rdmaport_selftest. Write one command, then read its output. The write returns when the command
 * is over, with EIO if it failed.
 *
 *   contract PREFIX|all ADDR [SECOND_ADDR]       the portable suites
 *   linux CASE ADDR                              a case that concerns Linux alone
 *   serve SERVICE ADDR[:PORT]                    an echo server, until the file is closed
 *   target ADDR:PORT                             a server for the scripted peer, likewise
 *   ping SERVICE ADDR[:PORT] BYTES COUNT DEPTH   verified echoes
 *   namespace FD                                 a new loop, in that network namespace
 *
 * The servers and clients of one open file share a loop.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <net/net_namespace.h>

#include "bench.h"
#include "rdmaport/linux.h"
#include "tests/contract/contract.h"
#include "echo/echo.h"

static unsigned int patience = 60;
module_param(patience, uint, 0644);
MODULE_PARM_DESC(patience, "Seconds after which a case or an echo has hung");

struct session {
	struct mutex lock;
	struct rp_loop *loop;
	struct echo_server *servers[16];
	unsigned int server_count;
	struct contract_target *target;
	loff_t read_at;
	size_t output_bytes;
	char output[SZ_32K];
};

static struct dentry *control;

static __printf(2, 3) void say(struct session *session, const char *format, ...)
{
	char *line = session->output + session->output_bytes;
	size_t room = sizeof(session->output) - session->output_bytes;
	va_list args;

	va_start(args, format);
	session->output_bytes += vscnprintf(line, room, format, args);
	va_end(args);
	/* The log keeps it if the command never returns. */
	pr_info("%s", line);
}

static void say_line(void *session, const char *line)
{
	say(session, "%s\n", line);
}

static int say_failure(struct session *session, rp_status status)
{
	char text[RP_EXPLANATION_BYTES];

	say(session, "error %s: %s\n", rp_status_name(status),
	    rp_loop_explain(session->loop, status, text));
	return -EIO;
}

static u32 current_cpu(void)
{
	return raw_smp_processor_id();
}

static int run_contract(struct session *session, int argc, char **argv)
{
	struct contract_config config = { .patience_ns = patience * RP_SECOND,
					  .interrupt = run_in_interrupt,
					  .current_cpu = current_cpu,
					  .signal = run_with_signal };
	const char *prefix = strcmp(argv[1], "all") ? argv[1] : "";

	if (rp_addr_parse(argv[2], 0, &config.local) ||
	    (argc > 3 && rp_addr_parse(argv[3], 0, &config.second)))
		return -EINVAL;
	return contract_run_all(prefix, &config, say_line, session, NULL) ? 0 : -EIO;
}

static const struct bench_case *find_case(const char *name)
{
	static const struct bench_case *const tables[] = { memory_cases, list_cases,
							   connection_cases, context_cases,
							   device_cases };
	const struct bench_case *each;
	int i;

	for (i = 0; i < ARRAY_SIZE(tables); i++)
		for (each = tables[i]; each->name; each++)
			if (!strcmp(name, each->name))
				return each;
	return NULL;
}

static int run_linux(struct session *session, int argc, char **argv)
{
	struct rp_addr local;
	const char *failure;

	if (rp_addr_parse(argv[2], 0, &local))
		return -EINVAL;
	failure = bench_run(find_case(argv[1]), &local, patience * RP_SECOND);
	say(session, "%s: %s\n", argv[1], failure ?: "passed");
	return failure ? -EIO : 0;
}

static int parse_service(char **argv, const struct echo_service **service, struct rp_addr *addr)
{
	*service = echo_service_find(argv[1]);
	return !*service || rp_addr_parse(argv[2], echo_service_port(*service), addr) ? -EINVAL : 0;
}

static int run_serve(struct session *session, int argc, char **argv)
{
	const struct echo_service *service;
	char text[RP_ADDR_TEXT_BYTES];
	struct echo_server_info info;
	struct rp_addr local;
	rp_status status;

	if (parse_service(argv, &service, &local))
		return -EINVAL;
	if (session->server_count == ARRAY_SIZE(session->servers))
		return -ENOSPC;
	status = echo_server_start(session->loop, service, &local,
				   &session->servers[session->server_count], &info);
	if (status)
		return say_failure(session, status);
	session->server_count++;
	say(session, "listening on %s via %s\n", rp_addr_format(&info.local, text), info.provider);
	return 0;
}

static int run_target(struct session *session, int argc, char **argv)
{
	struct rp_addr local;
	rp_status status;

	if (session->target || rp_addr_parse(argv[1], 0, &local))
		return -EINVAL;
	status = contract_target_start(session->loop, &local, &session->target);
	return status ? say_failure(session, status) : 0;
}

static int run_ping(struct session *session, int argc, char **argv)
{
	struct echo_job job = { .timeout_ns = patience * RP_SECOND };
	struct echo_result result = {};
	rp_status status;

	if (parse_service(argv, &job.service, &job.peer) || kstrtou32(argv[3], 10, &job.bytes) ||
	    kstrtou64(argv[4], 10, &job.count) || kstrtou32(argv[5], 10, &job.depth))
		return -EINVAL;
	status = echo_run(session->loop, &job, &result);
	say(session, "%llu echoes, %llu bytes verified via %s\n", result.echoes, result.bytes,
	    result.provider);
	if (result.problem)
		say_line(session, result.problem);
	return status ? say_failure(session, status) : 0;
}

static int run_namespace(struct session *session, int argc, char **argv)
{
	struct rp_loop *loop;
	rp_status status;
	struct net *net;
	int fd;

	if (session->server_count || kstrtoint(argv[1], 10, &fd))
		return -EINVAL;
	net = get_net_ns_by_fd(fd);
	if (IS_ERR(net))
		return PTR_ERR(net);
	status = rp_loop_create_in_net(net, NULL, &loop);
	put_net(net);
	if (!status) {
		swap(loop, session->loop);
		status = rp_loop_destroy(loop);
	}
	return status ? say_failure(session, status) : 0;
}

static const struct command {
	const char *name;
	int min_argc, max_argc;
	int (*run)(struct session *session, int argc, char **argv);
} commands[] = {
	{ "contract", 3, 4, run_contract },   { "linux", 3, 3, run_linux },
	{ "serve", 3, 3, run_serve },	      { "ping", 6, 6, run_ping },
	{ "namespace", 2, 2, run_namespace }, { "target", 2, 2, run_target },
};

static int run_command(struct session *session, int argc, char **argv)
{
	const struct command *command;

	for (command = commands; command < commands + ARRAY_SIZE(commands); command++)
		if (argc >= command->min_argc && argc <= command->max_argc &&
		    !strcmp(argv[0], command->name))
			return command->run(session, argc, argv);
	return -EINVAL;
}

static ssize_t control_write(struct file *file, const char __user *user, size_t bytes, loff_t *at)
{
	struct session *session = file->private_data;
	char line[256] = "";
	char **argv;
	int argc, err;

	if (bytes >= sizeof(line))
		return -E2BIG;
	if (copy_from_user(line, user, bytes))
		return -EFAULT;
	argv = argv_split(GFP_KERNEL, line, &argc);
	if (!argv)
		return -ENOMEM;
	err = mutex_lock_killable(&session->lock);
	if (!err) {
		session->output_bytes = 0;
		session->read_at = 0;
		err = run_command(session, argc, argv);
		mutex_unlock(&session->lock);
	}
	argv_free(argv);
	return err ?: bytes;
}

static ssize_t control_read(struct file *file, char __user *user, size_t bytes, loff_t *at)
{
	struct session *session = file->private_data;
	ssize_t result = mutex_lock_killable(&session->lock);

	if (result)
		return result;
	result = simple_read_from_buffer(user, bytes, &session->read_at, session->output,
					 session->output_bytes);
	mutex_unlock(&session->lock);
	return result;
}

static int control_open(struct inode *inode, struct file *file)
{
	struct session *session = kvzalloc(sizeof(*session), GFP_KERNEL);

	if (!session || rp_loop_create(NULL, &session->loop)) {
		kvfree(session);
		return -ENOMEM;
	}
	mutex_init(&session->lock);
	file->private_data = session;
	return stream_open(inode, file);
}

static int control_release(struct inode *inode, struct file *file)
{
	struct session *session = file->private_data;
	rp_status status;

	while (session->server_count)
		echo_server_stop(session->servers[--session->server_count]);
	contract_target_stop(session->target);
	status = rp_loop_destroy(session->loop);
	/* The loop lives on, and may still call into this module. */
	if (WARN(status && status != RP_E_UNDELIVERED, "cannot destroy a loop: %s\n",
		 rp_status_name(status)))
		__module_get(THIS_MODULE);
	kvfree(session);
	return 0;
}

static const struct file_operations control_fops = {
	.owner = THIS_MODULE,
	.open = control_open,
	.read = control_read,
	.write = control_write,
	.release = control_release,
};

static int __init selftest_init(void)
{
	control = debugfs_create_file(KBUILD_MODNAME, 0600, NULL, NULL, &control_fops);
	return PTR_ERR_OR_ZERO(control);
}

static void __exit selftest_exit(void)
{
	debugfs_remove(control);
}

module_init(selftest_init);
module_exit(selftest_exit);

MODULE_DESCRIPTION("Test suites and echo services for rdmaport");
MODULE_LICENSE("Dual MIT/GPL");
