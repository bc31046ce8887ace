# SPDX-License-Identifier: MIT OR GPL-2.0-only
# For the Kbuild file of a module that uses rdmaport. Puts its headers on the include path, and offers
#
#   $(call rdmaport_cxx,OBJECT,SOURCES,SYMBOLS)
#
# which compiles kernel-subset C++ (absolute paths) into one OBJECT for the module's `-y` list. Only the names that
# match SYMBOLS (quoted shell patterns) stay visible to the module's C code.

RDMAPORT := $(realpath $(dir $(realpath $(lastword $(MAKEFILE_LIST))))../..)
# The kernel's flags suit the compiler that built it, so its gcc-14 means g++-14, if there is one.
ifndef CXX
CXX := $(or $(shell command -v $$(echo $(lastword $(CC)) | sed 's|gcc\([^/]*\)$$|g++\1|')),$(CROSS_COMPILE)g++)
endif

ccflags-y += -I$(RDMAPORT)/include -I$(RDMAPORT)

# The kernel's own code generation flags, since its mitigations differ with every configuration. Left out: ftrace, whose
# tables would point into discarded copies of inline functions, and debug information, which pahole cannot read.
# Functions are not split into hot and cold parts, which objtool cannot pair up when their names are long.
# KASAN checks all but globals, which would need constructors. Its red zones make frames larger.
# On arm64, g++ would call libgcc for each atomic operation.
rdmaport_cxx_flags = $(filter-out -std=% -W% -g% -fmacro-prefix-map=% -fms-extensions $(CC_FLAGS_FTRACE),$(KBUILD_CFLAGS)) \
  -std=c++20 -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-gnu-unique -fno-reorder-blocks-and-partition \
  $(if $(CONFIG_ARM64),-mno-outline-atomics) -DBOOST_DISABLE_ASSERTS -Wall -Wextra -Wno-missing-field-initializers -Wno-subobject-linkage \
  $(if $(CONFIG_KASAN),$(CFLAGS_KASAN) --param asan-globals=0,-Wframe-larger-than=1024) -include $(abspath $(objtree))/include/generated/autoconf.h -Iinclude -I. -iquote linux/kernel $(cxxflags-y)

# The sources of one folder are one translation unit, since parsing the headers takes most of the time.
# Compiling from the root keeps assertion messages short, and lets ccache serve several checkouts.
quiet_cmd_rdmaport_cxx = CXX [M] $@
      cmd_rdmaport_cxx = (cd $(RDMAPORT) && $(CXX_LAUNCHER) $(CXX) -Wp,-MMD,$(abspath $(depfile)) $(rdmaport_cxx_flags) \
                           $(patsubst $(RDMAPORT)/%,-include %,$(filter $(RDMAPORT)/%,$(rdmaport_sources))) \
                           $(addprefix -include ,$(filter-out $(RDMAPORT)/%,$(rdmaport_sources))) \
                           -c -o $(abspath $@) linux/kernel/unit.cc); \
                         sed -i 's| \([^ /\\]\)| $(RDMAPORT)/\1|g' $(depfile)

# With IBT, kbuild runs objtool on the whole module. Without, it does so only in its rule for C.
rdmaport_objtool = $(if $(CONFIG_OBJTOOL),$(if $(delay-objtool),,; \
  $(objtool) $(or $(objtool-args),$(objtool_args)) --link $@))

quiet_cmd_rdmaport_prelink = LD [M]  $@
      cmd_rdmaport_prelink = $(LD) $(KBUILD_LDFLAGS) -r --force-group-allocation -T $(RDMAPORT)/cmake/prelink.lds \
                               -o $@ $(filter %.o,$^); \
                             $(OBJCOPY) -w $(addprefix -G ,$(rdmaport_symbols)) $@ $(rdmaport_objtool)

# The core's sub-folders count as one, so that the data path is inlined across them.
rdmaport_folders = $(sort $(patsubst $(RDMAPORT)/core/%,$(RDMAPORT)/core/,$(dir $1)))
# Of the sources' folders: core/ becomes core.cc.o.
rdmaport_objects = $(addsuffix .cc.o,$(notdir $(patsubst %/,%,$(call rdmaport_folders,$1))))

define rdmaport_compile_rule
targets += $(call rdmaport_objects,$1)
$(obj)/$(call rdmaport_objects,$1): rdmaport_sources := $1
$(obj)/$(call rdmaport_objects,$1): $1 FORCE
	$$(call if_changed_dep,rdmaport_cxx)
endef

define rdmaport_prelink_rule
targets += $1
$(obj)/$1: rdmaport_symbols := $3
$(obj)/$1: $(addprefix $(obj)/,$(call rdmaport_objects,$2)) $(RDMAPORT)/cmake/prelink.lds FORCE
	$$(call if_changed,rdmaport_prelink)
endef

rdmaport_panic := $(RDMAPORT)/linux/kernel/panic.cc
$(eval $(call rdmaport_compile_rule,$(rdmaport_panic)))

rdmaport_in_folder = $(strip $(foreach source,$2,$(if $(filter $1,$(call rdmaport_folders,$(source))),$(source))))
rdmaport_cxx = $(foreach folder,$(call rdmaport_folders,$2), \
                 $(eval $(call rdmaport_compile_rule,$(call rdmaport_in_folder,$(folder),$2)))) \
               $(eval $(call rdmaport_prelink_rule,$1,$2 $(rdmaport_panic),$3))
