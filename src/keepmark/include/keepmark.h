/* Marks that mean the same with every compiler and binary format, under `keepmark run --enforce`.
 * Built any other way, each means plain `used, retain` or `used`. `keepmark include` prints this folder. */
#ifndef KEEPMARK_H
#define KEEPMARK_H

/* Keep this definition in the image. `__has_attribute(retain)` is not asked: some compilers pass it and ignore
 * the attribute, and `--enforce` honours it for those that do not know it. */
#define KEEPMARK_RETAIN __attribute__((__used__, __retain__))

#ifdef __clang__
#define KEEPMARK_ANNOTATE_(text) __attribute__((__annotate__(text)))
#else
#define KEEPMARK_ANNOTATE_(text)
#endif
#define KEEPMARK_QUOTE_(name) #name

/* Keep this definition exactly when the function or variable `owner`, or its inlined code, is in the image. */
#define KEEPMARK_RETAIN_WITH(owner) \
    KEEPMARK_RETAIN KEEPMARK_ANNOTATE_("keepmark.retain_with=" KEEPMARK_QUOTE_(owner))

/* Emit this definition and hide it from the optimiser, but let the linker strip it. */
#define KEEPMARK_COMPILER_USED __attribute__((__used__)) KEEPMARK_ANNOTATE_("keepmark.compiler_used")

/* For `keepmark stack` and `keepmark check`, on the definition of a function. GCC warns that it ignores these,
 * and keepmark reads them all the same. */
#define KEEPMARK_STACK_(what, ...) __attribute__((__annotate__("keepmark.stack_" #what "=" #__VA_ARGS__)))
/* The most stack that it may take, with all that it calls. */
#define KEEPMARK_STACK_BUDGET(bytes) KEEPMARK_STACK_(budget, bytes)
/* All the functions that it can call through pointers. */
#define KEEPMARK_STACK_CALLS(...) KEEPMARK_STACK_(calls, __VA_ARGS__)
/* How many of its calls can be under way at once. */
#define KEEPMARK_STACK_RECURSION(depth) KEEPMARK_STACK_(recursion, depth)
/* The most that it takes for itself, if it uses `alloca` or an array of variable length. */
#define KEEPMARK_STACK_FRAME(bytes) KEEPMARK_STACK_(frame, bytes)

#endif
