// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * rdmaport_rds.ko: socket(AF_RDS, SOCK_SEQPACKET), in place of rds.ko and rds_rdma.ko.
 *
 * A socket is a struct sock around one of rdmaport/afrds.h, which has the queues, the waits and the
 * checks of every RDS structure. This module only translates: names.c addresses, options.c options,
 * and messages.c data, control messages and readiness. It uses no skb, and not the socket's lock.
 *
 * Who runs it: system calls, and the library's loops in rprds_system's `query`, `wake` and `unpin`.
 * Who owns what: each network namespace has a host from its first socket on. A host holds its
 * namespace, so it goes with the last socket, except in the initial one. Sockets pin the module.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/module.h>
#include <linux/nsproxy.h>
#include <net/netns/generic.h>

#include "af_rds.h"

static char *iwarp_addresses;
module_param(iwarp_addresses, charp, 0444);
MODULE_PARM_DESC(iwarp_addresses,
		 "Local addresses, with commas, on which RDS may use software iWARP (none)");

struct rprds_net {
	struct mutex lock;
	struct rp_afrds_host *host;
	unsigned int sockets;
};

static unsigned int net_id;

static rp_status create_host(struct rp_afrds_host **host)
{
	const struct rp_afrds_options options = { .size = sizeof(options),
						  .system = &rprds_system,
						  .iwarp_addresses = iwarp_addresses,
						  .provider = "ib_core" };

	return rp_afrds_host_create(&options, host);
}

static int get_host(struct net *net, struct rp_afrds_host **host)
{
	struct rprds_net *state = net_generic(net, net_id);
	int err = 0;

	mutex_lock(&state->lock);
	if (!state->host)
		err = rprds_errno(create_host(&state->host));
	if (!err)
		state->sockets++;
	*host = state->host;
	mutex_unlock(&state->lock);
	return err;
}

static void put_host(struct net *net)
{
	struct rprds_net *state = net_generic(net, net_id);

	mutex_lock(&state->lock);
	if (--state->sockets == 0 && !net_eq(net, &init_net)) {
		WARN_ON(rp_afrds_host_destroy(state->host) != RP_OK);
		state->host = NULL;
	}
	mutex_unlock(&state->lock);
}

static int release(struct socket *sock)
{
	struct sock *sk = sock->sk;

	if (!sk)
		return 0;
	rp_afrds_close(rprds_sock(sock)->file);
	put_host(sock_net(sk));
	sock_orphan(sk);
	sock->sk = NULL;
	sock_put(sk);
	return 0;
}

static struct proto protocol = {
	.name = "RDS",
	.owner = THIS_MODULE,
	.obj_size = sizeof(struct rprds_sock),
};

static const struct proto_ops socket_ops = {
	.family = AF_RDS,
	.owner = THIS_MODULE,
	.release = release,
	.bind = rprds_bind,
	.connect = rprds_connect,
	.getname = rprds_getname,
	.poll = rprds_poll,
	.ioctl = rprds_ioctl,
	.setsockopt = rprds_setsockopt,
	.getsockopt = rprds_getsockopt,
	.sendmsg = rprds_sendmsg,
	.recvmsg = rprds_recvmsg,
	.socketpair = sock_no_socketpair,
	.accept = sock_no_accept,
	.listen = sock_no_listen,
	.shutdown = sock_no_shutdown,
	.mmap = sock_no_mmap,
};

/* With no skbs, only SO_SNDBUF leads here. */
static void on_resized(struct sock *sk)
{
	rp_afrds_resized(container_of(sk, struct rprds_sock, sk)->file);
	rprds_system.wake(sk, RP_AFRDS_WRITABLE);
}

static int create(struct net *net, struct socket *sock, int number, int is_kernels)
{
	struct rp_afrds_host *host;
	struct sock *sk;
	int err;

	if (sock->type != SOCK_SEQPACKET || number)
		return -ESOCKTNOSUPPORT;
	/* A host is made in its caller's namespace. Only the kernel could ask for another. */
	if (!net_eq(net, current->nsproxy->net_ns))
		return -EAFNOSUPPORT;
	err = get_host(net, &host);
	if (err)
		return err;
	sk = sk_alloc(net, AF_RDS, GFP_KERNEL, &protocol, is_kernels);
	if (!sk) {
		put_host(net);
		return -ENOMEM;
	}
	sock_init_data(sock, sk);
	sock->ops = &socket_ops;
	sk->sk_write_space = on_resized;
	rprds_sock(sock)->host = host;
	err = rprds_errno(rp_afrds_open(host, sk, &rprds_sock(sock)->file));
	if (err)
		release(sock);
	return err;
}

static const struct net_proto_family family = {
	.family = AF_RDS,
	.create = create,
	.owner = THIS_MODULE,
};

static int __net_init init_net_state(struct net *net)
{
	struct rprds_net *state = net_generic(net, net_id);

	mutex_init(&state->lock);
	return 0;
}

static struct pernet_operations net_ops = {
	.init = init_net_state,
	.id = &net_id,
	.size = sizeof(struct rprds_net),
};

static int __init rprds_init(void)
{
	struct rp_afrds_host *trial;
	rp_status status = create_host(&trial);
	int err;

	if (status == RP_E_BAD_ADDRESS || status == RP_E_NO_ZONE) {
		pr_err("iwarp_addresses must be IP addresses, with commas, and no port or wildcard\n");
		return -EINVAL;
	}
	if (status != RP_OK)
		return rprds_errno(status);
	rp_afrds_host_destroy(trial);

	err = register_pernet_subsys(&net_ops);
	if (err)
		return err;
	err = proto_register(&protocol, 0);
	if (err)
		goto unregister_net;
	err = sock_register(&family);
	if (!err)
		return 0;
	if (err == -EEXIST) {
		pr_err("the stock module rds has AF_RDS; stop its programs, run 'modprobe -r rds_rdma rds_tcp rds', and load this again\n");
		err = -EBUSY; /* to modprobe, EEXIST would mean that this module is loaded */
	}
	proto_unregister(&protocol);
unregister_net:
	unregister_pernet_subsys(&net_ops);
	return err;
}

static void __exit rprds_exit(void)
{
	struct rprds_net *initial = net_generic(&init_net, net_id);

	sock_unregister(AF_RDS);
	proto_unregister(&protocol);
	WARN_ON(rp_afrds_host_destroy(initial->host) != RP_OK);
	unregister_pernet_subsys(&net_ops);
}

module_init(rprds_init);
module_exit(rprds_exit);

MODULE_DESCRIPTION("AF_RDS sockets on rdmaport");
MODULE_LICENSE("Dual MIT/GPL");
