/* SPDX-License-Identifier: MIT OR GPL-2.0-only
 * Folds the C++ objects into one plain object: neither kernel's loader knows section groups or runs constructors. */
SECTIONS {
  .text 0 : { *(.text .text.*) }
  .rodata 0 : { *(.rodata .rodata.*) }
  .data 0 : { *(.data .data.*) }
  .bss 0 : { *(.bss .bss.*) }
  .init_array 0 : { *(.init_array .init_array.* .ctors) }
  /DISCARD/ : { *(__patchable_function_entries) *(.eh_frame) }
}
ASSERT(SIZEOF(.init_array) == 0, "static constructors are not allowed")
