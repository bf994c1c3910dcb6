/* A table of commands that no code names one by one: the linker gathers it from the section. */
struct command {
    const char *name;
    int (*run)(void);
};

#define COMMAND(name, function) \
    __attribute__((section("commands"), aligned(sizeof(void *)))) const struct command command_##name = {#name, function}

extern const struct command __start_commands[] __attribute__((weak));
extern const struct command __stop_commands[] __attribute__((weak));
