/* The exports whose exact instructions matter. x86_64.S says why they do. */

#define EXPORT(name) .globl name; .type name, %function; name:
#define LOAD(to, name) adrp to, name; ldr to, [to, :lo12:name]
#define THREAD_LOCAL(to, name) adrp to, :gottprel:name; ldr to, [to, :gottprel_lo12:name]; mrs x9, tpidr_el0; add to, to, x9

        .text

        .p2align 6
EXPORT(malloc)
EXPORT(__libc_malloc)
        .cfi_startproc
        LOAD(x1, hugefirst_malloc_limit)
        cmp     x0, x1
        b.hs    1f
        b       hf_je_malloc
1:      LOAD(x1, hugefirst_sampled_limit)
        cmp     x0, x1
        b.hs    2f
        THREAD_LOCAL(x2, hugefirst_bytes_to_sample)
        ldr     x1, [x2]
        subs    x1, x1, x0
        b.lo    4f
        str     x1, [x2]
        b       hf_je_malloc
2:      LOAD(x1, hugefirst_counted_limit)
        cmp     x0, x1
        b.hs    4f
        THREAD_LOCAL(x2, hugefirst_thread)
        ldrb    w1, [x2, 8]             /* Unless it is reentrant, */
        cbnz    w1, 3f
        ldr     w1, [x2, 16]
        add     w1, w1, 1               /* one more allocation. */
        str     w1, [x2, 16]
3:      b       hf_je_malloc
4:      b       hugefirst_malloc_slow
        .cfi_endproc
        .size   malloc, . - malloc
        .size   __libc_malloc, . - __libc_malloc

        .p2align 5
EXPORT(free)
EXPORT(__libc_free)
EXPORT(cfree)
EXPORT(free_sized)
EXPORT(free_aligned_sized)
        .cfi_startproc
        LOAD(x1, hugefirst_free_mask)
        tst     x0, x1
        b.eq    1f
        b       hf_je_free
1:      b       hugefirst_free_slow
        .cfi_endproc
        .size   free, . - free
        .size   __libc_free, . - __libc_free
        .size   cfree, . - cfree
        .size   free_sized, . - free_sized
        .size   free_aligned_sized, . - free_aligned_sized

        .p2align 4
EXPORT(dlsym)
        .cfi_startproc
        stp     x29, x30, [sp, -32]!
        .cfi_def_cfa_offset 32
        .cfi_offset 29, -32
        .cfi_offset 30, -24
        mov     x29, sp
        stp     x0, x1, [sp, 16]
        bl      hugefirst_choose_dlsym
        mov     x16, x0                 /* A function's landing pad admits a jump only through x16 and x17. */
        ldp     x0, x1, [sp, 16]
        ldp     x29, x30, [sp], 32
        .cfi_restore 29
        .cfi_restore 30
        .cfi_def_cfa_offset 0
        br      x16
        .cfi_endproc
        .size   dlsym, . - dlsym

#define FORWARD(name) .p2align 5; EXPORT(name) .cfi_startproc; b hugefirst_##name; .p2align 5; .cfi_endproc; \
        .size name, . - name
FORWARD(munmap)
FORWARD(mremap)

        .p2align 5
EXPORT(syscall)
        .cfi_startproc
        cmp     w0, 512
        b.hs    1f
        adrp    x16, hugefirst_is_watched
        add     x16, x16, :lo12:hugefirst_is_watched
        ldrb    w16, [x16, w0, uxtw]
        cbz     w16, 1f
        b       hugefirst_watched_syscall
1:      LOAD(x16, hugefirst_next_syscall)
        br      x16
        .cfi_endproc
        .size   syscall, . - syscall

        .section .note.GNU-stack, "", %progbits
