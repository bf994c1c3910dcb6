    .global _start
_start:
    .option push
    .option norelax
    la gp, __global_pointer$
    .option pop
    li sp, 0x80010000
    call main
    li t0, 0x100000
    sw a0, 0(t0)
