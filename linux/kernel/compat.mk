# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The Kbuild file that runs compile probes. A version number says little of a distribution's kernel, so the compiler is
# asked instead: if a module's compat/NAME.c compiles, its C code has HAVE_NAME as 1, and otherwise as 0.
# NAME.log says why a probe failed.

always-y := $(patsubst %.c,%.flag,$(notdir $(wildcard $(src)/*.c)))

quiet_cmd_probe = PROBE   $*
      cmd_probe = if $(CC) $(c_flags) -DMODULE -Werror=int-conversion -fsyntax-only $< 2> $(@:.flag=.log); \
                  then have=1; else have=0; fi; echo -DHAVE_$$(echo $* | tr a-z A-Z)=$$have > $@

$(obj)/%.flag: $(src)/%.c FORCE
	$(call if_changed,probe)
