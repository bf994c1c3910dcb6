import pytest

from elf_links import ARM, SPLIT, findings_of, why
from keepmark.names import Likeness, likeness

STARTUP = """
    void Reset_Handler(void) { for (;;); }
    void Default_Handler(void) { for (;;) __asm__("nop"); }
    #define VECTOR(name) void name(void) __attribute__((weak, alias("Default_Handler")));
    VECTOR(SysTick_Handler) VECTOR(TIM2_IRQHandler) VECTOR(TIM6_DAC_IRQHandler)
    __attribute__((used, section(".isr_vector")))
    void (*const table[])(void) =
        {(void (*)(void))0x20001000, Reset_Handler, SysTick_Handler, TIM2_IRQHandler, TIM6_DAC_IRQHandler};
"""
SCRIPT = "ENTRY(Reset_Handler) SECTIONS { .text : { KEEP(*(.isr_vector)) *(.text*) } }"
COMPILE = f"{ARM} -Os {SPLIT}"
LINK = f"{COMPILE} -nostdlib -T s.ld"


def handlers(project, files, options="-Wl,--gc-sections"):
    project.write({"startup.c": STARTUP, "s.ld": SCRIPT} | files)
    sources = " ".join(name for name in files if name.endswith((".c", ".cpp")) and name != "startup.c")
    project.build(f"{LINK} {options} startup.c {sources} -o app")
    return {each["name"]: each for each in findings_of(project, "default-handler")}


@pytest.mark.parametrize("options", ["-Wl,--gc-sections", "", "-flto -Wl,--gc-sections"])
def test_a_misspelt_handler_is_an_error_and_another_chips_is_not(project, options):
    names = ("Systick_Handler", "TIM3_IRQHandler", "TIM6_IRQHandler", "HAL_TIM2_IRQHandler")
    source = "volatile int n;" + "".join(f"void {name}(void) {{ n = {len(name)}; }}" for name in names)
    found = handlers(project, {"it.c": source}, options)
    assert {name: each["severity"] for name, each in found.items()} == {names[0]: "error", names[2]: "note"}
    assert found[names[0]]["fix"] == "Rename it `SysTick_Handler`."
    assert why(project, names[0])[0]["fix"] == (found[names[0]]["fix"] if options else None)
    assert list(handlers(project, {"it.c": source.replace("Systick", "SysTick")}, options)) == [names[2]]


def test_a_near_name_that_other_code_knows_is_no_handler(project):
    source = "__attribute__((noipa)) void tim2_handler(void) {} void unused(void) { tim2_handler(); }"
    assert handlers(project, {"it.c": source}) == {}


def test_a_handler_with_the_wrong_linkage(project):
    files = {
        "tick.cpp": "void SysTick_Handler() {}",
        "tim.c": "__attribute__((used)) static void TIM2_IRQHandler(void) {}",
    }
    assert {name: each["fix"] for name, each in handlers(project, files).items()} == {
        "SysTick_Handler": 'Declare it `extern "C"`.',
        "TIM2_IRQHandler": "Remove `static`.",
    }


def test_an_unloaded_member_is_an_error_only_if_it_offers_nothing_but_handlers(project):
    files = {
        "it.c": "void SysTick_Handler(void) {}",
        "tim.c": "void TIM2_IRQHandler(void) {} void tim_start(void) {}",
    }
    project.write(files).build(f"{COMPILE} -c it.c tim.c").run("arm-none-eabi-ar rcs lib.a it.o tim.o")
    project.write({"startup.c": STARTUP, "s.ld": SCRIPT}).build(f"{LINK} startup.c lib.a -o app")
    assert {
        (each["name"], each["code"], each["severity"]) for each in project.json("check app")["findings"]
    } == {
        ("SysTick_Handler", "default-handler", "error"),
        ("TIM2_IRQHandler", "member-not-loaded", "note"),
    }


@pytest.mark.parametrize("options", ["-Wl,--gc-sections", "-flto -Wl,--gc-sections"])
def test_the_policy_lists_handlers(project, options):
    files = {
        "it.c": "void TIM2_IRQHandler(void) {} void USB_IRQHandler(void) {}",
        "keepmark.toml": 'handlers = ["SysTick_Handler", "TIM2_*", "USB_IRQHandler", "Missing"]',
    }
    found = handlers(project, files, options)
    assert set(found) == {"SysTick_Handler", "USB_IRQHandler", "Missing"}
    assert "weak default" in found["SysTick_Handler"]["message"]
    assert "is lost" in found["USB_IRQHandler"]["message"]


def test_a_default_that_the_script_provides(project):
    files = {
        "startup.c": STARTUP.replace("VECTOR(SysTick_Handler)", "void SysTick_Handler(void);"),
        "s.ld": SCRIPT + " PROVIDE(SysTick_Handler = Default_Handler);",
        "keepmark.toml": 'handlers = ["SysTick_Handler"]',
    }
    assert "the script makes that `Default_Handler`" in handlers(project, files)["SysTick_Handler"]["message"]
    assert list(handlers(project, files | {"it.c": "void SysTick_Hander(void) {}"})) == ["SysTick_Hander"]
    assert handlers(project, files | {"it.c": "void SysTick_Handler(void) {}"}) == {}


SURE = """
    SVC_Handler:SVC_handler SVC_Handler:SVCall_Handler SysTick_Handler:SysTick_IRQHandler
    TIM2_IRQHandler:TIM2_Handler
    TIM2_IRQHandler:TIM2_IRQ_Handler TIM2_IRQHandler:TIM2_IRQHandle TIM2_IRQHandler:TIM2_IRQHanlder
    USART1_IRQHandler:UART1_IRQHandler HardFault_Handler:HardFoult_Handler sys_tick_handler:systick_handler
"""
POSSIBLE = "EXTI0_1_IRQHandler:EXTI0_IRQHandler GPIOA_IRQHandler:GPIO_IRQHandler UARTE0_Handler:UART0_Handler"
UNRELATED = """
    TIM2_IRQHandler:TIM3_IRQHandler TIM1_IRQHandler:TIM11_IRQHandler GPIOA_IRQHandler:GPIOB_IRQHandler
    ADC_IRQHandler:DAC_IRQHandler I2C1_IRQHandler:I2S1_IRQHandler UARTRX0_Handler:UARTTX0_Handler
    FLASH_IRQHandler:HAL_FLASH_IRQHandler isr_timera:isr_timerb SPI1_IRQHandler:QSPI1_IRQHandler
    strlen:strnlen strcpy:strncpy
"""


@pytest.mark.parametrize(
    ("pairs", "how"), [(SURE, Likeness.SURE), (POSSIBLE, Likeness.POSSIBLE), (UNRELATED, Likeness.NONE)]
)
def test_which_names_are_near(pairs, how):
    assert [pair for pair in pairs.split() if likeness(*pair.split(":")) != how] == []


def test_an_unused_driver_in_old_gccs_intermediate_code_is_no_error(project):
    """avr-gcc 5 does not say which of a member's symbols are functions."""
    driver = "#include <avr/interrupt.h>\nstatic volatile char n;\n"
    driver += "char count(void) { return n; } ISR(INT0_vect) { n++; }"
    gcc = "avr-gcc -mmcu=atmega328p -Os -flto"
    project.write({"driver.c": driver, "main.c": "int main(void) { for (;;); }"})
    project.build(f"{gcc} -c driver.c main.c", "avr-gcc-ar rcs core.a driver.o", f"{gcc} main.o core.a -o fw")
    assert "also offers `count`" in project.run("keepmark check fw").stdout


@pytest.mark.parametrize("options", ["", "-ffunction-sections -Wl,--gc-sections", "-flto -Wl,--gc-sections"])
def test_an_avr_handler_for_a_vector_that_the_chip_lacks(project, options):
    source = "#include <avr/interrupt.h>\nvolatile char n; int main(void) { for (;;); }\n"
    project.write({"a.c": source + "ISR(INT0_vect) { n++; } ISR(TIM0_OVF_vect) { n--; }"})
    project.build(f"avr-gcc -mmcu=atmega328p -Os -w {options} a.c -o app")
    found = project.json("check app")["findings"]
    assert [(each["name"], each["code"]) for each in found] == [("TIM0_OVF_vect", "default-handler")]


@pytest.mark.parametrize("options", ["-Wl,--gc-sections", ""])
def test_an_entry_of_the_unwind_index_is_no_use_of_a_handler(project, options):
    files = {"tick.cpp": "void SysTick_Handler() {}", "tim.c": "void Tim2_IRQHandler(void) {}"}
    files["eh.c"] = "void __aeabi_unwind_cpp_pr0(void) {}"
    found = handlers(project, files, f"-funwind-tables {options}")
    assert {name: each["severity"] for name, each in found.items()} == dict.fromkeys(
        ("SysTick_Handler", "Tim2_IRQHandler"), "error"
    )


def test_handlers_in_a_namespace_and_a_weak_one(project):
    files = {
        "it.cpp": "namespace { void SysTick_Handler() {} } namespace tim { void TIM2_IRQHandler() {} }",
        "dac.c": "__attribute__((weak)) void TIM6_DAC_IRQHandler(void) {}",
    }
    found = handlers(project, files, "-O0 -Wl,--gc-sections")
    assert {name: each["severity"] for name, each in found.items()} == {
        "SysTick_Handler": "error",
        "TIM2_IRQHandler": "note",
        "TIM6_DAC_IRQHandler": "note",
    }
