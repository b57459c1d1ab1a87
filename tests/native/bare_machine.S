// The ROM of an emulated PC with no operating system. It enters 64-bit mode, turns AVX-512 on, and
// jumps into a static Linux program that bochs.py has laid out in RAM. It answers the few system
// calls that such a program cannot do without.
#define ROM(label) (0xf0000 + label - start)

    .code16
start:
    lgdtl %cs:(gdt_pointer - start)
    mov $0x40620, %eax  // PAE, SSE and XSAVE
    mov %eax, %cr4
    mov $PAGE_TABLES, %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx
    mov $0x101, %eax  // EFER: long mode and SYSCALL
    xor %edx, %edx
    wrmsr
    mov $0x80000033, %eax
    mov %eax, %cr0
    ljmpl $8, $ROM(long_mode)

    .code64
long_mode:
    lidt ROM(no_interrupts)
    xor %ecx, %ecx
    mov $0xe7, %eax  // the state of x87, SSE, AVX and AVX-512
    xsetbv
    mov $0xc0000082, %ecx
    mov $ROM(system_call), %eax
    wrmsr
    // Bochs gives out its memory in the order of first use, and has put the image at its start.
    mov $PAGE_TABLES, %esi
1:  mov (%rsi), %al
    add $4096, %esi
    cmp $HEAP, %esi
    jb 1b
    mov $STACK, %esp
    mov $ENTRY, %eax
    jmp *%rax

system_call:
    mov %rcx, %r11
    cmp $1, %eax
    je write
    cmp $10, %eax  // mprotect
    je succeed
    cmp $12, %eax
    je brk
    cmp $158, %eax
    je set_thread_pointer
    cmp $231, %eax  // exit_group
    je power_off
    cmp $234, %eax  // tgkill, by abort
    je power_off
    mov $-38, %rax  // ENOSYS
    jmp *%r11

write:
    xor %ecx, %ecx
1:  mov (%rsi,%rcx), %al
    out %al, $0xe9  // the emulator's standard output
    inc %rcx
    cmp %rdx, %rcx
    jb 1b
    mov %rdx, %rax
    jmp *%r11

brk:
    mov $HEAP, %eax
    test %rdi, %rdi
    cmovnz %rdi, %rax
    jmp *%r11

set_thread_pointer:
    movq %rdx, %mm0
    mov $0xc0000100, %ecx
    mov %esi, %eax
    xor %edx, %edx
    wrmsr
    movq %mm0, %rdx
    emms
succeed:
    xor %eax, %eax
    jmp *%r11

power_off:
    ud2  // with no handlers, this and any fault of the program end the emulator

gdt:
    .quad 0, 0x00af9b000000ffff
gdt_pointer:
    .word 15
    .long ROM(gdt)
no_interrupts:
    .fill 10

    .code16
    .org 0xfff0
    ljmp $0xf000, $0
    .org 0x10000
