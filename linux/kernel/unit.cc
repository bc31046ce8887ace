// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Empty: cxx.mk compiles it with a folder's sources included by -include.
