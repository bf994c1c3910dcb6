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

#endif
