"""No branch is ruled out by a value that an instruction has changed. Each probe then calls `big`."""

import pytest

import keepmark
from support import need

ARM = "push {r4,lr}; sub sp,#32; movs r2,#0; str r2,[sp,#12]; mov r3,sp; @ 1f; bl big"
ARM += "; 1: add sp,#32; pop {r4,pc}"
A64 = (
    "stp x29,x30,[sp,-48]!; mov x2,0; str x2,[sp,24]; add x3,sp,24; @ 1f; bl big; 1: ldp x29,x30,[sp],48; ret"
)
RISCV = "addi sp,sp,-32; sd ra,24(sp); li a2,0; sw a2,4(sp); addi a4,sp,4; @ 1f; call big; 1: ld ra,24(sp)"
RISCV += "; addi sp,sp,32; ret"
ARM_BIG = "sub sp,sp,#400; add sp,sp,#400; bx lr"


def probes(*groups):
    return [form.replace("@", each) for form, instructions in groups for each in instructions.split("|")]


ON_ARM = ("@; cmp r2,#0; beq", "stlex r2,r0,[r1]|usad8 r2,r0,r1|smmul r2,r0,r1|smlald r2,r4,r0,r1")
CASES = {
    "cortex-m85": (
        "clang-22 --target=arm-none-eabi -mcpu=cortex-m85 -mfloat-abi=hard -fuse-ld=lld",
        ARM,
        ARM_BIG,
        probes(
            ON_ARM,
            ("@; cmp r2,#0; beq", "lsll r2,r1,r0|asrl r2,r1,#3|uqshl r2,#1|cset r2,ne|csel r2,r0,r1,lt"),
            ("cmp r0,#0; itt eq; @; moveq r2,#1; cmp r2,#0; bne", "lslleq r0,r1,#3|usad8eq r0,r0,r1"),
            ("@; cmp r2,#0; beq", "vmsr fpscr,r2; vadd.f32 s0,s0,s1; vmrs r2,fpscr"),
            ("cmp r2,#0; @; beq", "msr APSR_nzcvq,r0|clrm {apsr}"),
            ("@; ldr r2,[sp,#12]; cmp r2,#0; beq", "csel r1,r3,r0,eq; str r0,[r1,#12]"),
        ),
    ),
    "cortex-a55": (
        "clang-22 --target=arm-none-eabi -mcpu=cortex-a55 -mfloat-abi=hard -fuse-ld=lld",
        ARM,
        ARM_BIG,
        probes(
            ON_ARM,
            ("cmp r2,#0; @; beq", "mrc p15,0,APSR_nzcv,c7,c14,3|msr APSR_nzcvq,r0"),
            ("@; ldr r2,[sp,#12]; cmp r2,#0; beq", "stc p14,c5,[r3,#12]"),
        ),
    ),
    "aarch64": (
        "clang-22 --target=aarch64-none-elf -march=armv9.3-a+mops -fuse-ld=lld",
        A64,
        "sub sp,sp,400; add sp,sp,400; ret",
        probes(
            ("@; cbz x2,", "pacia x2,x0|cntb x2|mrs x0,cntvct_el0; mrs x1,cntvct_el0; sub x2,x1,x0"),
            ("cmp x2,0; @; b.eq", "msr nzcv,x0|whilelo p0.b,x0,x1|ptest p0,p1.b|fjcvtzs w0,d0|fcmp s0,s1"),
            ("@; ldr x2,[sp,24]; cbz x2,", "st1b z0.b,p0,[x3]|msr tpidr_el0,x3; str x0,[x1]"),
            ("@; ldr x2,[sp,24]; cbz x2,", "setp [x3]!,x1!,x0; setm [x3]!,x1!,x0; sete [x3]!,x1!,x0"),
        ),
    ),
    "riscv": (
        "clang-22 --target=riscv64 -march=rv64gc_zba_zbb_zbs_zicond_zcb -fuse-ld=lld",
        RISCV,
        "addi sp,sp,-400; addi sp,sp,400; ret",
        probes(
            ("@; beqz a2,", "fcvt.w.s a2,f0|fmv.x.w a2,f0|fclass.s a2,f0|div a2,a2,a2|clz a2,a2|c.not a2"),
            ("@; beqz a2,", "bseti a2,a2,3|czero.eqz a2,a0,a1|sh1add a2,a2,a0|zext.h a2,a0|c.lbu a2,0(a0)"),
            ("@; beqz a2,", "lr.w a1,(a0); sc.w a2,a1,(a0)|csrw mcycle,a2; csrr a2,mcycle"),
            ("@; lw a2,4(sp); beqz a2,", "c.sb a0,1(a4)|c.sh a0,2(a4)|sh2add a1,a1,sp; sw a0,0(a1)"),
        ),
    ),
    "avr": (
        "avr-gcc -mmcu=atmega328p",
        "clr r24; @ 1f; call big; 1: ret",
        ".rept 400; push r0; .endr; .rept 400; pop r0; .endr; ret",
        probes(("mov r0,r24; @; tst r0; breq", "fmuls r22,r23|fmul r22,r23"), ("@; breq", "sts 0x5f,r22")),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_call_that_depends_on_a_changed_value_counts(project, name):
    driver, frame, big, middles = CASES[name]
    need(driver.split()[0])
    bodies = {"_start": "nop", "big": big} | {f"f{n}": frame.replace("@", it) for n, it in enumerate(middles)}
    text = "".join(
        f".globl {n}; .type {n},%function; {n}: {it}; .size {n},.-{n};" for n, it in bodies.items()
    )
    project.write({"a.s": text.replace(";", "\n"), "attributes.c": ""})
    script = "" if name == "avr" else "-Wl,-Ttext=0x8000000,--image-base=0x8000000,-N"
    project.run(f"{driver} -nostdlib {script} a.s attributes.c -o app")
    rows = keepmark.open(project.path / "app").stack("f*").rows
    assert sorted(
        middles[int(each.name[1:])] for each in rows if each.bounded and each.worst >= 400
    ) == sorted(middles)
