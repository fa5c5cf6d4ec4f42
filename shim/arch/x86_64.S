/* The exports whose exact instructions matter. */

#define EXPORT(name) .globl name; .type name, @function; name:

        .text

/* A compiler makes four instructions of each of these, and would use a call in a debug build. */
        .p2align 6
EXPORT(malloc)
EXPORT(__libc_malloc)
        .cfi_startproc
        cmp     hugefirst_malloc_limit(%rip), %rdi
        jb      hf_je_malloc
        cmp     hugefirst_sampled_limit(%rip), %rdi
        jae     1f
        mov     hugefirst_bytes_to_sample@gottpoff(%rip), %rax
        sub     %rdi, %fs:(%rax)
        jae     hf_je_malloc
        add     %rdi, %fs:(%rax)
        jmp     hugefirst_malloc_slow
1:      cmp     hugefirst_counted_limit(%rip), %rdi
        jae     hugefirst_malloc_slow
        mov     hugefirst_thread@gottpoff(%rip), %rax
        cmpb    $1, %fs:8(%rax)         /* Unless it is reentrant, */
        adcl    $0, %fs:16(%rax)        /* one more allocation. */
        jmp     hf_je_malloc
        .cfi_endproc
        .size   malloc, . - malloc
        .size   __libc_malloc, . - __libc_malloc

/* The sized forms ignore the size, which a hook or a policy may have changed. */
        .p2align 5
EXPORT(free)
EXPORT(__libc_free)
EXPORT(cfree)
EXPORT(free_sized)
EXPORT(free_aligned_sized)
        .cfi_startproc
        test    %rdi, hugefirst_free_mask(%rip)
        jnz     hf_je_free
        jmp     hugefirst_free_slow
        .cfi_endproc
        .size   free, . - free
        .size   __libc_free, . - __libc_free
        .size   cfree, . - cfree
        .size   free_sized, . - free_sized
        .size   free_aligned_sized, . - free_aligned_sized

/* glibc finds the scope of RTLD_NEXT and RTLD_DEFAULT from the return address. */
        .p2align 4
EXPORT(dlsym)
        .cfi_startproc
        push    %rdi
        .cfi_adjust_cfa_offset 8
        push    %rsi
        .cfi_adjust_cfa_offset 8
        push    %rsi            /* Keeps the stack aligned. */
        .cfi_adjust_cfa_offset 8
        call    hugefirst_choose_dlsym
        pop     %rsi
        .cfi_adjust_cfa_offset -8
        pop     %rsi
        .cfi_adjust_cfa_offset -8
        pop     %rdi
        .cfi_adjust_cfa_offset -8
        jmp     *%rax
        .cfi_endproc
        .size   dlsym, . - dlsym

/* Defined in C++, they would be inlined into our own calls, which have to go through the table of imports. */
#define FORWARD(name) .p2align 5; EXPORT(name) .cfi_startproc; jmp hugefirst_##name; .p2align 5; .cfi_endproc; \
        .size name, . - name
FORWARD(munmap)
FORWARD(mremap)

/* With no frame of its own, since a caller may clone onto another stack, or return from a signal. */
        .p2align 5
EXPORT(syscall)
        .cfi_startproc
        cmp     $512, %edi
        jae     1f
        mov     %edi, %eax
        lea     hugefirst_is_watched(%rip), %r11
        cmpb    $0, (%r11,%rax)
        jne     hugefirst_watched_syscall
1:      jmp     *hugefirst_next_syscall(%rip)
        .cfi_endproc
        .size   syscall, . - syscall

        .section .note.GNU-stack, "", @progbits
