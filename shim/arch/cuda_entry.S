/* The exports of the driver's functions, each of which jumps to its handler in shim/cuda/exports.cpp.
 *
 * UCX hooks a function by moving its first 5 or 12 bytes elsewhere, and gives up on all of them at one instruction that
 * it does not know. It knows this one. */
#include "gpu/cuda/cuda_functions.hpp"

#define EXPORT(name, ...)                         \
        .p2align 5; .globl name; .type name, @function; \
name:   .cfi_startproc;                           \
        .rept 3; mov $0, %eax; .endr;             \
        jmp hugefirst_##name;                     \
        .cfi_endproc; .size name, . - name;

        .text
HF_INTERCEPTED_FUNCTIONS(EXPORT)

        .section .note.GNU-stack, "", @progbits
