# The build succeeds, and loses two things on the way. BIN is the folder that holds keepmark.
KEEPMARK = $(if $(BIN),"$(BIN)/keepmark",keepmark)
ZIG = $(if $(BIN),"$(BIN)/python",python3) -m ziglang
COMPILER = $(if $(shell command -v cc),cc,$(ZIG) cc)
ARCHIVER = $(if $(shell command -v ar),ar,$(ZIG) ar)
CFLAGS = -O2 -ffunction-sections -fdata-sections

.PHONY: demonstration
demonstration: out/app
	@echo '$$ keepmark check out/app'
	@$(KEEPMARK) check out/app; test $$? = 1
	@echo
	@echo '$$ keepmark why out/app help'
	@$(KEEPMARK) why out/app help

out/app: out/main.o out/libextras.a
	$(KEEPMARK) run -- $(COMPILER) $(LDFLAGS) $^ -Wl,--gc-sections -o $@

out/libextras.a: out/reboot.o
	$(ARCHIVER) rcs $@ $^

out/%.o: %.c command.h
	@mkdir -p out
	$(KEEPMARK) run -- $(COMPILER) $(CFLAGS) -c $< -o $@
