.section .cpu_ops, "a"
.word 0x410fd030
