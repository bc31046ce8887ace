# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Builds the modules into $(O), writing nothing to the source tree.
#
#   make [modules]             $(O)/rdmaport.ko and its Module.symvers
#   make tests                 also ledger/rdmaport.ko, selftest/rdmaport_selftest.ko and example/rdmaport_adder.ko
#   make external EXT=FOLDER   also the modules of FOLDER/Kbuild, in $(O)/FOLDERNAME
#   make dkms-source           the sources and dkms.conf, in $(DESTDIR)/usr/src/rdmaport-VERSION
#
# kbuild puts objects beside their sources, so it is run on a folder of links to them.

here := $(patsubst %/,%,$(dir $(realpath $(lastword $(MAKEFILE_LIST)))))
root := $(realpath $(here)/../..)
KDIR ?= /lib/modules/$(shell uname -r)/build
O ?= $(root)/build/kernel
out := $(abspath $(O))

# kbuild has its own meaning for O.
MAKEOVERRIDES := $(filter-out O=%,$(MAKEOVERRIDES))
unexport O

core_folders := $(addprefix core/,util text loop memory queues)
shared_folders := $(core_folders) cma rpcib rdsv3 p9 library
glue := $(root)/linux/common $(here)
files = $(wildcard $(foreach folder,$1,$(addprefix $(folder)/,*.c *.cc *.h *.def *.mk Kbuild)))
# Starting kbuild takes seconds, so it is skipped unless something is newer than its last run.
# A folder's own time shows that a file has come or gone.
inputs = $1 $(call files,$1)
common := $(call inputs,$(wildcard $(addprefix $(root)/,include/rdmaport os $(core_folders)))) \
          $(here)/Makefile $(here)/cxx.mk $(root)/cmake/prelink.lds $(KDIR)/Module.symvers

# $(call kbuild,FOLDERS,ARGUMENTS): builds in the target's folder. Files of a later folder hide those of an earlier one.
define kbuild
	@mkdir -p $(@D) && touch $@.new && find $(@D) -maxdepth 1 -type l -delete
	@$(foreach folder,$1,ln -sf $(call files,$(folder)) $(@D) &&) true
	+@$(MAKE) --no-print-directory -C $(KDIR) M=$(@D) RDMAPORT=$(root) \
	  $(if $(shell command -v pahole),,CONFIG_DEBUG_INFO_BTF_MODULES=) $2 modules
	@mv $@.new $@
endef
# kbuild does not notice that the versions of another module's symbols have changed.
define client
	@rm -f $(@D)/Module.symvers
	$(call kbuild,$1,KBUILD_EXTRA_SYMBOLS=$(out)/Module.symvers)
endef

.PHONY: modules tests external dkms-source
modules: $(out)/.built
tests: $(addprefix $(out)/,ledger/.built selftest/.built example/.built)

$(KDIR)/Module.symvers:
	$(error no kernel headers in $(KDIR): install them, or set KDIR)

# A kernel that does not suit is named before anything is compiled. Outside this range the module may even build and
# then hang: from 6.14 on, kthread_create_worker() no longer starts its thread.
oldest := 6.1
newest := 6.12
release = $(shell sed -n 's/.*UTS_RELEASE "\(.*\)"/\1/p' $(KDIR)/include/generated/utsrelease.h)
series = $(shell echo '$(release)' | grep -oE '^[0-9]+\.[0-9]+')
is_supported = $(or $(UNTESTED_KERNEL),$(shell printf '%s\n' $(oldest) $(series) $(newest) | sort -CV && echo $(series)))
MODULES ?= /lib/modules/$(release)
vendor_stack = $(firstword $(shell find $(MODULES)/updates $(MODULES)/extra -name 'rdma_cm.ko*' 2>/dev/null))

.PHONY: check-kernel
check-kernel: $(KDIR)/Module.symvers
	$(if $(is_supported),,$(error $(KDIR) is Linux $(release), but rdmaport supports $(oldest) to $(newest); \
	  UNTESTED_KERNEL=1 builds anyway))
	$(if $(shell grep -sw rdma_resolve_addr $<),,$(error Linux $(release) has no rdma_cm: \
	  it needs CONFIG_INFINIBAND and CONFIG_INFINIBAND_ADDR_TRANS))
	$(if $(vendor_stack),$(error $(vendor_stack) replaces the kernel's own RDMA stack, \
	  and would refuse a module built on the kernel's headers))

$(out)/.built: | check-kernel
$(out)/.built: $(common) $(call inputs,$(glue) $(wildcard $(addprefix $(root)/,$(shared_folders))))
	$(call kbuild,$(glue))

$(out)/ledger/.built: $(out)/.built $(call inputs,$(here)/ledger)
	$(call kbuild,$(glue) $(here)/ledger)

$(out)/selftest/.built: $(out)/.built $(call inputs,$(here)/selftest $(root)/tests/contract $(root)/echo)
	$(call client,$(here)/selftest)

$(out)/example/.built: $(out)/.built $(call inputs,$(here)/example $(root)/examples)
	$(call client,$(here)/example)

ifdef EXT
external: $(out)/$(notdir $(realpath $(EXT)))/.built
# Always run, since only its Kbuild knows what it is made from.
$(out)/$(notdir $(realpath $(EXT)))/.built: $(out)/.built FORCE
	$(if $(wildcard $(EXT)/Kbuild),,$(error $(EXT) has no Kbuild file))
	$(call client,$(realpath $(EXT)))
FORCE:
else
external:
	$(error set EXT to the folder of your module)
endif

version = $(shell sed -n 's/^project.rdmaport VERSION \([0-9.]*\).*/\1/p' $(root)/CMakeLists.txt)
dkms_tree = $(abspath $(DESTDIR)/usr/src/rdmaport-$(version))
dkms_folders = include/rdmaport os linux/common linux/kernel $(shared_folders)

dkms-source:
	mkdir -p $(dkms_tree)
	@cd $(root) && cp --parents -t $(dkms_tree) cmake/prelink.lds linux/kernel/Makefile soft/iwarp/counters.h \
	  $(patsubst $(root)/%,%,$(call files,$(addprefix $(root)/,$(dkms_folders))))
	sed 's/@VERSION@/$(version)/' $(here)/dkms.conf.in > $(dkms_tree)/dkms.conf
