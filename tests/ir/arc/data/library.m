#include "library.h"
void exit(int);
int fork(void), wait(int *), fflush(void *), dprintf(int, const char *, ...);
id g[3];
__weak id gw;
__unsafe_unretained id last;
Action saved;
unsigned dice, quiet;
void *context;
static int fuel = 20;

@implementation Node
+ (id)new:(int)value { return obj_instance(self, value); }
- (id)itself { return self; }
- (id)exchange:(id)other { id old = field; field = other; return old; }
- (void)close { drop(); see(obj_value(self)); }
- (void)dealloc {
  int value = obj_value(self);
  printf("~%d ", value);
  switch (value % 8) {
  case 1: g[0] = nil; break;
  case 2: { __autoreleasing id litter = [Node new:1000]; break; }
  case 3: gw = nil; g[1] = nil; break;
  case 4: see(obj_value(self.delegate)); break;
  }
}
@end

NOINLINE int roll(void) { dice = dice * 1103515245 + 12345; return dice >> 16; }
void see(int value) { printf("%d ", value); }
void hold(void *p) { (void)(__bridge_retained void *)(__bridge id)p; }
void let_go(void *p) { (void)(__bridge_transfer id)p; }
void drop(void) { void *old = context; context = 0; let_go(old); g[0] = nil; g[1] = nil; g[2] = nil; }
void fail(id x) { if (roll() & 1) @throw x; }
void borrow(__unsafe_unretained id x) { glance(x); }
void eat(CONSUMED id x) { see(obj_value(x)); }
void peek(void) { drop(); see(obj_value(last)); }
void fill(__autoreleasing id *out, id x) { *out = x; }
id fetch(int i) { return g[i]; }
void *unretained(int i) __asm__("lend");
void *unretained(int i) { return (__bridge void *)g[i]; }
id same(id x) { return x; }
id own(id x) { return x; }
id perform(Action action, id x) { return action && fuel-- > 0 ? action(x) : x; }
id apply(__attribute__((noescape)) Action action, id x) { return action(x); }

/* Each run has a process of its own, and a line of the output. */
int run_all(void (**programs)(void), int count) {
  for (int i = 0; i < count; i++) for (int run = 0; run < RUNS; run++) {
    int status;
    fflush(0);
    if (!fork()) {
      dice = run;
      for (int k = 0; k < 3; k++) g[k] = [Node new:900 + 3 * run + k];
      @autoreleasepool { see(rt_try(programs[i])); }
      @autoreleasepool { drop(); gw = nil; saved = 0; opaque(0); }
      see(quiet);
      exit(0);
    }
    wait(&status);
    if (status && status != 3 << 8) dprintf(2, "calls=0\n");
    printf("%s\n", !status ? "ok" : status == 3 << 8 ? "leak" : "crash");
  }
  return 0;
}
