/* What the random programs call. It is in a file of its own, so that only LTO can inline it. */
#include "rt.h"
#define CONSUMED __attribute__((ns_consumed))
typedef id (^Action)(id);

__attribute__((objc_root_class)) @interface Node { @public id field; }
@property(nonatomic, strong) id next;
@property(atomic, strong) id locked;
@property(nonatomic, weak) id delegate;
@property(nonatomic, copy) Action action;
+ (id)new:(int)value;
- (id)itself;
- (id)exchange:(id)other;
- (void)close;
@end

extern id g[3];
extern __weak id gw;
extern __unsafe_unretained id last;
extern Action saved;
extern unsigned dice, quiet;
int roll(void);
void see(int), drop(void), borrow(__unsafe_unretained id), eat(CONSUMED id), peek(void);
void fill(__autoreleasing id *out, id x);
id lend(int); /* as code without ARC returns it: not retained, and not in the pool */
id fetch(int), same(id), own(id) OWNED, perform(Action, id), apply(__attribute__((noescape)) Action, id);
void hold(void *), let_go(void *); /* as CFRetain and CFRelease */
extern void *context;              /* owns what it points to */
void fail(id);
int run_all(void (**programs)(void), int count);

NOINLINE static void note(id x) { quiet += x == g[0]; }
NOINLINE static void ignore(__unsafe_unretained id x) { see(0); }
NOINLINE static id handed(id x) OWNED { see(0); return x; }
NOINLINE static id renewed(CONSUMED id x) OWNED { drop(); return x; }
NOINLINE static void *checked(void *p) { see(0); return p; }
static id get(int i) { return g[i]; }
static id pick(id a, id b) { return roll() & 1 ? a : b; }
static void put(__strong id *slot, id x) { *slot = x; }
static void glance(__unsafe_unretained id x) { drop(); see(obj_value(x)); }
