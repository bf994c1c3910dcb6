/* Preloaded into every process of a whole build. When one starts a compiler or a linker, however it spells
 * the path, keepmark's step script is started instead and given that command.
 *
 * The hooks may run after vfork, so they use only the stack. intercept.py defines TOOLS and WRAPPERS. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#define BUILD "KEEPMARK_BUILD="
#define STEP "KEEPMARK_STEP="
#define PRELOAD "LD_PRELOAD="

typedef char *const *Words;

/* One request to start a program. `attributes` and the rest are for posix_spawn alone. */
typedef struct {
    int spawns, searches;
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
} Request;

static const char *const tools[] = {TOOLS, NULL};
static const char *const wrappers[] = {WRAPPERS, NULL}; /* these take the tool as their first argument */

static char build_entry[PATH_MAX + 32], python[PATH_MAX + 32], script[PATH_MAX + 32];
static const char *library = "";

static size_t count(Words words) {
    size_t length = 0;
    while (words && words[length]) length++;
    return length;
}

static const char *lookup(Words environment, const char *prefix) {
    for (; environment && *environment; environment++)
        if (!strncmp(*environment, prefix, strlen(prefix))) return *environment + strlen(prefix);
    return NULL;
}

static size_t without(const char *name, size_t length, const char *suffix) {
    size_t size = strlen(suffix);
    return length >= size && !memcmp(name + length - size, suffix, size) ? length - size : length;
}

/* Whether the path's last part is one of these names, with or without a target and a version. */
static int is_among(const char *path, const char *const *names) {
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    size_t length = without(name, without(name, without(name, strlen(name), ".exe"), "-posix"), "-win32");
    size_t version = length;
    while (version && strchr("0123456789.", name[version - 1])) version--;
    if (version && version < length && name[version - 1] == '-') length = version - 1;
    for (; *names; names++) {
        size_t rest = without(name, length, *names);
        if (rest < length && (!rest || name[rest - 1] == '-')) return 1;
    }
    return 0;
}

static int is_program(const char *path) {
    struct stat status;
    return !stat(path, &status) && S_ISREG(status.st_mode) && !access(path, X_OK);
}

/* A program that is missing must fail as it always did: callers try one folder after another. */
static int exists(const char *file, int searches) {
    if (!searches || strchr(file, '/')) return is_program(file);
    for (const char *folder = getenv("PATH"); folder; folder = strchr(folder, ':'), folder += !!folder) {
        size_t length = strcspn(folder, ":");
        char path[length + strlen(file) + 2];
        strcpy(stpcpy(mempcpy(path, folder, length), length ? "/" : ""), file);
        if (is_program(path)) return 1;
    }
    return 0;
}

static int is_step(const char *file, Words argv, int searches) {
    int wraps = count(argv) > 1 && is_among(file, wrappers) && is_among(argv[1], tools);
    return count(argv) && (wraps || is_among(file, tools)) && exists(file, searches);
}

static int really_start(const Request *request, int searches, const char *file, Words argv, Words environment) {
    if (request->spawns) {
        __typeof__(posix_spawn) *real = dlsym(RTLD_NEXT, searches ? "posix_spawnp" : "posix_spawn");
        return real(request->pid, file, request->actions, request->attributes, argv, environment);
    }
    __typeof__(execve) *real = dlsym(RTLD_NEXT, searches ? "execvpe" : "execve");
    return real(file, argv, environment);
}

static int start_step(const Request *request, const char *file, Words argv, Words environment) {
    const char *words[count(argv) + 6];
    memcpy(words, (const char *[]){python, "-IS", "-Xutf8", script, file}, 5 * sizeof *words);
    memcpy(words + 5, argv, (count(argv) + 1) * sizeof *words);
    return really_start(request, 0, python, (Words)words, environment);
}

static int start(Request request, const char *file, Words argv, Words environment) {
    if (!*script || lookup(environment, STEP)) return really_start(&request, request.searches, file, argv, environment);

    /* Some build tools clean the environment, so we put ourselves back. But a server that the build started may
     * outlive it, and then we take ourselves out, or the loader would complain that the library is gone. */
    int is_building = !access(script, R_OK);
    const char *preloaded = lookup(environment, PRELOAD) ? lookup(environment, PRELOAD) : "";
    const char *ours = strstr(preloaded, library);
    char preload_entry[sizeof PRELOAD + strlen(library) + strlen(preloaded) + 1];
    char *end = stpcpy(preload_entry, PRELOAD);
    end = ours ? stpcpy(mempcpy(end, preloaded, ours - preloaded), ours + strlen(library)) : stpcpy(end, preloaded);
    if (is_building) strcpy(stpcpy(end, strchr(":=", end[-1]) ? "" : ":"), library);
    char *entries[count(environment) + 3], **next = entries;
    for (Words entry = environment; entry && *entry; entry++)
        if (strncmp(*entry, PRELOAD, strlen(PRELOAD))) *next++ = *entry;
    if (preload_entry[strlen(PRELOAD)]) *next++ = preload_entry;
    if (is_building && !lookup(environment, BUILD)) *next++ = build_entry;
    *next = NULL;

    if (is_building && is_step(file, argv, request.searches)) return start_step(&request, file, argv, entries);
    return really_start(&request, request.searches, file, argv, entries);
}

int execve(const char *path, char *const argv[], char *const envp[]) { return start((Request){0}, path, argv, envp); }
int execv(const char *path, char *const argv[]) { return start((Request){0}, path, argv, environ); }
int execvp(const char *file, char *const argv[]) { return start((Request){.searches = 1}, file, argv, environ); }

int execvpe(const char *file, char *const argv[], char *const envp[]) {
    return start((Request){.searches = 1}, file, argv, envp);
}

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *attributes, char *const argv[], char *const envp[]) {
    return start((Request){1, 0, pid, actions, attributes}, path, argv, envp);
}

int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *attributes, char *const argv[], char *const envp[]) {
    return start((Request){1, 1, pid, actions, attributes}, file, argv, envp);
}

/* The C library passes a constructor the program's arguments; glibc does, at least. */
__attribute__((constructor)) static void begin(int argc, char **argv) {
    const char *folder = lookup(environ, BUILD);
    Dl_info self;
    if (!folder || strlen(folder) > PATH_MAX || !dladdr((void *)begin, &self)) return;
    library = self.dli_fname;
    strcpy(stpcpy(build_entry, BUILD), folder);
    strcpy(stpcpy(python, folder), "/python");
    strcpy(stpcpy(script, folder), "/step.py");
#ifdef __GLIBC__
    /* A tool started in a way that no hook sees, by execl or by a static program, hands itself over here.
     * For a script the kernel's name is not the interpreter's, whose arguments these are. */
    const char *file = (const char *)getauxval(AT_EXECFN);
    int is_self = file && argc > 0 && (is_among(argv[0], tools) || is_among(argv[0], wrappers));
    if (is_self && !lookup(environ, STEP) && !access(script, R_OK) && is_step(file, argv, 0))
        start_step(&(Request){0}, file, argv, environ);
#endif
}
