/* The exports of the driver's functions, each of which jumps to its handler in shim/cuda/exports.cpp.
 *
 * UCX hooks a function by moving its first instructions elsewhere, and gives up on all of them at one that it does not
 * know. It knows these.
 *
 * Each claims the size of a pointer. A program may copy a variable of the same name from a library, and the loader warns
 * if what it finds is larger. */
#include "gpu/cuda/cuda_functions.hpp"

#ifdef __aarch64__
#define JUMP .rept 7; nop; .endr; b
#else
#define JUMP .rept 3; mov $0, %eax; .endr; jmp
#endif

#define EXPORT(name, ...)                         \
        .p2align 5; .globl name; .type name, @function; \
name:   .cfi_startproc;                           \
        JUMP hugefirst_##name;                    \
        .cfi_endproc; .size name, 8;

        .text
HF_INTERCEPTED_FUNCTIONS(EXPORT)

        .section .note.GNU-stack, "", @progbits
