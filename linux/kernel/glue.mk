# SPDX-License-Identifier: MIT OR GPL-2.0-only
# What the normal and the ledger build of rdmaport.ko have in common.
include $(RDMAPORT)/linux/kernel/cxx.mk

obj-m := rdmaport.o
rdmaport-y := module.o counters.o probes.o sync.o system.o env.o pages.o shared.cxx.o
rdmaport-y += cm_event.o codes.o quirks.o # from linux/common
rdmaport-y += address.o adapter.o queues.o conn.o memory.o post.o datagram.o handshake.o siw_connect.o siw_stream.o \
              qp.o events.o service.o cm.o provider.o
rdmaport-y += parameters.o socket.o socket_loan.o
ccflags-y += -I$(obj)

public_headers := $(sort $(wildcard $(RDMAPORT)/include/rdmaport/*.h))

# Exports each function that is defined here and that a public header names.
define filechk_exports
	printf '$(pound)include "rdmaport/%s"\n' $(notdir $(public_headers)); \
	$(NM) --defined-only --extern-only --format=just-symbols $(filter %.o,$^) | grep -x 'rp_\w*' | \
	  grep -owhFf - $(public_headers) | sort -u | sed 's/.*/EXPORT_SYMBOL_GPL(&);/'
endef

$(obj)/module.o: $(obj)/exports.h
$(obj)/exports.h: $(addprefix $(obj)/,$(filter-out module.o,$(rdmaport-y))) FORCE
	$(call filechk,exports)
