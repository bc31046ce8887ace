# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Builds the modules into $(O), writing nothing to the source tree.
#
#   make [modules]             the core, and each adapter that the kernel can use
#   make core                  $(O)/rdmaport.ko and its Module.symvers
#   make nfs | 9p | rds        the core and one adapter, $(O)/NAME/rdmaport_NAME.ko
#   make ledger                the core and ledger/rdmaport.ko
#   make tests                 those, selftest/rdmaport_selftest.ko and example/rdmaport_adder.ko
#   make external EXT=FOLDER   the core and the modules of FOLDER/Kbuild, in $(O)/FOLDERNAME
#   make probes                only the answers of our compile probes, as $(O)/compat/NAME/flags (see compat.mk)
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

core_folders := $(addprefix core/,util text services loop memory queues)
shared_folders := $(core_folders) cma rpcib rdsv3 p9 library soft/iwarp
# Each adapter's folder in linux/, and the option without which a kernel has no use for it.
adapter_needs := nfs:CONFIG_SUNRPC 9p:CONFIG_NET_9P rds:CONFIG_INET
adapter_needs := $(foreach pair,$(adapter_needs),$(if $(wildcard $(root)/linux/$(firstword $(subst :, ,$(pair)))/Kbuild),$(pair)))
adapters := $(filter-out CONFIG_%,$(subst :, ,$(adapter_needs)))
adapter_folders := $(addprefix $(root)/linux/,$(adapters))
glue := $(root)/linux/common $(here)
files = $(wildcard $(foreach folder,$1,$(addprefix $(folder)/,*.c *.cc *.h *.def *.mk Kbuild)))
# Starting kbuild takes seconds, so it is skipped unless something is newer than its last run.
# A folder's own time shows that a file has come or gone.
inputs = $1 $(call files,$1)
kernel := $(KDIR)/Module.symvers $(out)/.kdir
common := $(call inputs,$(wildcard $(addprefix $(root)/,include/rdmaport os $(core_folders)))) \
          $(here)/Makefile $(here)/cxx.mk $(root)/cmake/prelink.lds $(kernel)
# The files that hold the answers of these folders' compile probes.
answers = $(foreach folder,$1,$(if $(wildcard $(folder)/compat),$(out)/compat/$(notdir $(folder))/flags))
run_kbuild = $(MAKE) --no-print-directory -C $(KDIR) M=$(@D) RDMAPORT=$(root) \
               $(if $(shell command -v pahole),,CONFIG_DEBUG_INFO_BTF_MODULES=)

# $(call kbuild,FOLDERS,ARGUMENTS): builds in the target's folder. Files of a later folder hide those of an earlier one.
define kbuild
	@mkdir -p $(@D) && touch $@.new && find $(@D) -maxdepth 1 -type l -delete
	@$(foreach folder,$1,ln -sf $(call files,$(folder)) $(@D) &&) true
	+@$(run_kbuild) KCPPFLAGS="$(KCPPFLAGS) $$(cat $(sort $(call answers,$(here) $1)) | xargs)" $2 modules
	@mv $@.new $@
endef
# kbuild does not notice that the versions of another module's symbols have changed.
define client
	@rm -f $(@D)/Module.symvers
	$(call kbuild,$1,KBUILD_EXTRA_SYMBOLS=$(out)/Module.symvers)
endef

.PHONY: modules core $(adapters) ledger tests external probes dkms-source FORCE
modules: core
core: $(out)/.built
probes: $(call answers,$(here) $(adapter_folders) $(realpath $(EXT)))
ledger: $(out)/ledger/.built
tests: ledger $(addprefix $(out)/,selftest/.built example/.built)

$(KDIR)/Module.symvers:
	$(error no kernel headers in $(KDIR): install them, or set KDIR)

# A kernel that does not suit is named before anything is compiled.
oldest := 6.1
release = $(shell sed -n 's/.*UTS_RELEASE "\(.*\)"/\1/p' $(KDIR)/include/generated/utsrelease.h)
series = $(shell echo '$(release)' | grep -oE '^[0-9]+\.[0-9]+')
is_supported = $(or $(UNTESTED_KERNEL),$(shell printf '%s\n' $(oldest) $(series) | sort -CV && echo $(series)))
MODULES ?= /lib/modules/$(release)
vendor_stack = $(firstword $(shell find $(MODULES)/updates $(MODULES)/extra -name 'rdma_cm.ko*' 2>/dev/null))

.PHONY: check-kernel
check-kernel: $(KDIR)/Module.symvers
	$(if $(is_supported),,$(error $(KDIR) is Linux $(release), but rdmaport needs $(oldest) or later; \
	  UNTESTED_KERNEL=1 builds anyway))
	$(if $(shell grep -sw rdma_resolve_addr $<),,$(error Linux $(release) has no rdma_cm: \
	  it needs CONFIG_INFINIBAND and CONFIG_INFINIBAND_ADDR_TRANS))
	$(if $(vendor_stack),$(error $(vendor_stack) replaces the kernel's own RDMA stack, \
	  and would refuse a module built on the kernel's headers))

# Changes when the same output folder is used for another kernel.
$(out)/.kdir: FORCE | check-kernel
	@mkdir -p $(@D) && { [ "$$(cat $@ 2> /dev/null)" = $(realpath $(KDIR)) ] || echo $(realpath $(KDIR)) > $@; }

# $(call probe_rule,FOLDER). A probe is run again only if it or the kernel has changed.
define probe_rule
$(call answers,$1): $(kernel) $(here)/compat.mk $(call inputs,$1/compat)
	@mkdir -p $$(@D) && find $$(@D) -type l -delete $(foreach file,$(kernel),-o -name '*.flag' ! -newer $(file) -delete)
	@ln -s $(wildcard $1/compat/*.c) $$(@D) && ln -s $(here)/compat.mk $$(@D)/Kbuild
	+@$$(run_kbuild) modules
	@cd $$(@D) && cat $(patsubst %.c,%.flag,$(notdir $(wildcard $1/compat/*.c))) > $$@
endef
$(foreach folder,$(sort $(here) $(adapter_folders) $(realpath $(EXT))), \
  $(if $(call answers,$(folder)),$(eval $(call probe_rule,$(folder)))))

$(out)/.built: $(call answers,$(here))
$(out)/.built: $(common) $(call inputs,$(glue) $(wildcard $(addprefix $(root)/,$(shared_folders))))
	$(call kbuild,$(glue))

$(out)/ledger/.built: $(out)/.built $(call inputs,$(here)/ledger)
	$(call kbuild,$(glue) $(here)/ledger)

$(out)/selftest/.built: $(out)/.built $(call inputs,$(here)/selftest $(root)/tests/contract $(root)/echo)
	$(call client,$(here)/selftest)

$(out)/example/.built: $(out)/.built $(call inputs,$(here)/example $(root)/examples)
	$(call client,$(here)/example)

# $(call adapter_rule,NAME OPTION)
define adapter_rule
ifneq ($(shell grep -s '^$(word 2,$1)=' $(KDIR)/include/config/auto.conf),)
modules $(word 1,$1): $(out)/$(word 1,$1)/.built
else
modules: $(word 1,$1)
$(word 1,$1): core
	@echo "rdmaport_$(word 1,$1).ko is skipped: Linux $$(release) has no $(word 2,$1)"
endif
$(out)/$(word 1,$1)/.built: $(out)/.built $(call inputs,$(root)/linux/$(word 1,$1)) $(call answers,$(root)/linux/$(word 1,$1))
	$$(call client,$(root)/linux/$(word 1,$1))
endef
$(foreach pair,$(adapter_needs),$(eval $(call adapter_rule,$(subst :, ,$(pair)))))

ifdef EXT
external: $(out)/$(notdir $(realpath $(EXT)))/.built
# Always run, since only its Kbuild knows what it is made from.
$(out)/$(notdir $(realpath $(EXT)))/.built: $(out)/.built $(call answers,$(realpath $(EXT))) FORCE
	$(if $(wildcard $(EXT)/Kbuild),,$(error $(EXT) has no Kbuild file))
	$(call client,$(realpath $(EXT)))
else
external:
	$(error set EXT to the folder of your module)
endif

version = $(shell sed -n 's/^project.rdmaport VERSION \([0-9.]*\).*/\1/p' $(root)/CMakeLists.txt)
dkms_tree = $(abspath $(DESTDIR)/usr/src/rdmaport-$(version))
dkms_folders = include/rdmaport os linux/common $(shared_folders) \
               $(foreach module,kernel $(adapters),linux/$(module) linux/$(module)/compat)

dkms-source:
	mkdir -p $(dkms_tree)
	@cd $(root) && cp --parents -t $(dkms_tree) cmake/prelink.lds linux/kernel/Makefile \
	  $(patsubst $(root)/%,%,$(call files,$(addprefix $(root)/,$(dkms_folders))))
	sed 's/@VERSION@/$(version)/; s/@ADAPTERS@/$(strip $(adapter_needs))/' $(here)/dkms.conf.in > $(dkms_tree)/dkms.conf
