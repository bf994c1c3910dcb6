/* Marks that mean the same with every compiler and binary format, under `keepmark run --enforce`.
 * Built any other way, each keeps too much, never too little. `keepmark include` prints this folder. */
#ifndef KEEPMARK_H
#define KEEPMARK_H

#if defined(__has_attribute)
#if __has_attribute(__retain__)
#define KEEPMARK_RETAIN __attribute__((__used__, __retain__))
#endif
#endif

/* Keep this definition in the image. */
#ifndef KEEPMARK_RETAIN
#if defined(__GNUC__) && defined(KEEPMARK_ENFORCE)
#define KEEPMARK_RETAIN __attribute__((__used__, __retain__))
#elif defined(__GNUC__)
#define KEEPMARK_RETAIN __attribute__((__used__))
#else
#error "keepmark.h needs GCC or clang"
#endif
#endif

#ifdef __clang__
#define KEEPMARK_ANNOTATE_(text) __attribute__((__annotate__(text)))
#else
#define KEEPMARK_ANNOTATE_(text)
#endif
#define KEEPMARK_QUOTE_(name) #name

/* Keep this definition exactly when the function or variable `owner`, or its inlined code, is in the image. */
#define KEEPMARK_RETAIN_WITH(owner) KEEPMARK_RETAIN KEEPMARK_ANNOTATE_("keepmark.retain_with=" KEEPMARK_QUOTE_(owner))

/* Emit this definition and hide it from the optimiser, but let the linker strip it. */
#define KEEPMARK_COMPILER_USED __attribute__((__used__)) KEEPMARK_ANNOTATE_("keepmark.compiler_used")

#endif
