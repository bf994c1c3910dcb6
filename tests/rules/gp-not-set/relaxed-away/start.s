    .global _start
_start:
    la gp, __global_pointer$
    li sp, 0x80010000
    call main
    li t0, 0x100000
    sw a0, 0(t0)
