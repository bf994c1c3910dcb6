/* Preloaded into every process of a whole build. When one starts a compiler or a linker, however it spells
 * the path, a step is started instead and given that command. The step hands the watching to one of the build's
 * workers (worker.py has the protocol), and becomes keepmark's step script only where no worker will do.
 *
 * The hooks may run after vfork, so they use only the stack. intercept.py defines the lists of names, and
 * tools.py says what they are for. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define BUILD "KEEPMARK_BUILD="
#define STEP "KEEPMARK_STEP="
#define PRELOAD "LD_PRELOAD="
#define ENDED "KEEPMARK_ENDED"

/* A step needs a process, and any that loads this library will do: `begin` takes it over before `main`. */
#define HOST_NAME "keepmark-step"
#define HOST "/bin/sh", "-c", "exec \"$@\"", HOST_NAME
enum { HOST_WORDS = 4, PYTHON_WORDS = 4 };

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
static const char *const multicall[] = {MULTICALL, NULL}; /* these are that tool themselves */
static const char *const signatures[] = {SIGNATURES, NULL};

static char build_entry[PATH_MAX + 32], python[PATH_MAX + 32], script[PATH_MAX + 32];
static const char *library = "";
static char looked_at[PATH_MAX + 32]; /* empty unless this process is make or Ninja */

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
    static const char *const endings[] = {".exe", ".real", ".br_real", "-posix", "-win32", NULL};
    size_t length = strlen(name);
    for (const char *const *ending = endings; *ending; ending++) length = without(name, length, *ending);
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

static int has_signature(const char *path, size_t size) {
    int file = open(path, O_RDONLY | O_CLOEXEC), is_found = 0;
    void *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (data == MAP_FAILED) return 0;
    for (const char *const *text = signatures; *text && !is_found; text++)
        is_found = memmem(data, size, *text, strlen(*text) + 1) != NULL;
    munmap(data, size);
    return is_found;
}

/* Whether the file is a compiler, a linker or a launcher. The build's folder remembers those that are. */
static int is_real_tool(const char *path) {
    struct stat status;
    char real[PATH_MAX], verdict[sizeof script + 64];
    if (stat(path, &status)) return 0;
    sprintf(verdict, "%s-%llx-%llx-%llx", script, (long long)status.st_ino, (long long)status.st_size,
            (long long)status.st_mtime);
    if (!access(verdict, F_OK)) return 1;
    if (!(realpath(path, real) && is_among(real, wrappers)) && !has_signature(path, status.st_size)) return 0;
    mkdir(verdict, 0700);
    return 1;
}

/* A program that is missing must fail as it always did: callers try one folder after another. */
static int finds_real_tool(const char *file, int searches) {
    if (!searches || strchr(file, '/')) return is_program(file) && is_real_tool(file);
    for (const char *folder = getenv("PATH"); folder; folder = strchr(folder, ':'), folder += !!folder) {
        size_t length = strcspn(folder, ":");
        char path[length + strlen(file) + 2];
        strcpy(stpcpy(mempcpy(path, folder, length), length ? "/" : ""), file);
        if (is_program(path)) return is_real_tool(path);
    }
    return 0;
}

static int is_step(const char *file, Words argv, int searches) {
    int wraps = count(argv) > 1 && is_among(file, wrappers) && is_among(argv[1], tools);
    if (!count(argv) || !(wraps || is_among(file, tools)) || !finds_real_tool(file, searches)) return 0;
    return !wraps || is_among(file, multicall) || finds_real_tool(argv[1], 1);
}

/* Whether a build system only tries the tool out, on an empty source. Kbuild does so dozens of times on each run.
 * `Command.is_probe` knows more ways. */
static int is_probe(Words argv) {
    int has_input = 0;
    for (Words word = argv + 1; *word; word++) {
        int follows_language = !strncmp(word[-1], "-xc", 3) || (word > argv + 2 && !strcmp(word[-2], "-x"));
        if (word[1] && (!strcmp(*word, "-o") || !strcmp(*word, "-x")))
            word++;
        else if (follows_language && !strcmp(*word, "/dev/null"))
            has_input = 1;
        else if (**word != '-' || !(*word)[1])
            return 0;
    }
    return has_input;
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
    const char *before[] = {HOST, python, "-IS", "-Xutf8", script, file};
    const char *words[sizeof before / sizeof *before + count(argv) + 1], **first = words;
    memcpy(mempcpy(words, before, sizeof before), argv, (count(argv) + 1) * sizeof *words);
#ifndef __GLIBC__
    first += HOST_WORDS;
#endif
    return really_start(request, 0, *first, (Words)first, environment);
}

static int start(Request request, const char *file, Words argv, Words environment) {
    /* `ldd` would list this library among a program's own, and a build may bundle what it lists. Under QEMU,
     * another machine's loader would complain of it. */
    const char *name = strrchr(file, '/') ? strrchr(file, '/') + 1 : file;
    int is_foreign = lookup(environment, "LD_TRACE_LOADED_OBJECTS=") || !strncmp(name, "qemu-", 5);
    int is_building = !is_foreign && !access(script, R_OK);
    if (!*script || (is_building && lookup(environment, STEP)))
        return really_start(&request, request.searches, file, argv, environment);

    /* Some build tools clean the environment, so we put ourselves back. But a server that the build started may
     * outlive it, and then we take ourselves out, or the loader would complain that the library is gone. */
    const char *preloaded = lookup(environment, PRELOAD) ? lookup(environment, PRELOAD) : "";
    const char *ours = strstr(preloaded, library);
    char preload_entry[sizeof PRELOAD + strlen(library) + strlen(preloaded) + 1];
    char *end = stpcpy(preload_entry, PRELOAD);
    end = ours ? stpcpy(mempcpy(end, preloaded, ours - preloaded), ours + strlen(library)) : stpcpy(end, preloaded);
    if (is_building) strcpy(stpcpy(end, strchr(":=", end[-1]) ? "" : ":"), library);
    char *entries[count(environment) + 4], **next = entries;
    for (Words entry = environment; entry && *entry; entry++)
        if (strncmp(*entry, PRELOAD, strlen(PRELOAD))) *next++ = *entry;
    if (preload_entry[strlen(PRELOAD)]) *next++ = preload_entry;
    if (is_building && !lookup(environment, BUILD)) *next++ = build_entry;
    int is_tool = is_building && is_step(file, argv, request.searches);
    if (is_tool && is_probe(argv)) *next++ = STEP "1", is_tool = 0;
    *next = NULL;

    if (is_tool) return start_step(&request, file, argv, entries);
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

static void note_line(const char *folder, const char *path) {
    char line[2 * PATH_MAX + 4];
    int size = sprintf(line, "%s%s%s\n", folder, *folder ? "/" : "", path);
    int file = open(looked_at, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    write(file, line, size);
    close(file);
}

/* make and Ninja ask for the time of each file that their goal depends on, and of no other. That tells the gate
 * whether a program that they left alone belongs to the build. An empty line shows that this hook works. */
static void note_look(const char *path, int is_program) {
    static int has_begun;
    char record[PATH_MAX + 16], folder[PATH_MAX] = "";
    int earlier = errno;
    if (!*looked_at || strlen(path) >= PATH_MAX) return;
    if (!has_begun) has_begun = 1, note_line("", "");
    strcpy(stpcpy(record, path), ".keepmark");
    /* An .elf that make means to delete again is not there, and a raw image is no program. */
    static const char *const endings[] = {".elf", RAW_IMAGES, NULL};
    int is_image = is_program;
    for (const char *const *ending = endings; *ending; ending++)
        is_image |= without(path, strlen(path), *ending) < strlen(path);
    is_image = is_image || !access(record, F_OK);
    if (is_image && (*path == '/' || getcwd(folder, sizeof folder))) note_line(folder, path);
    errno = earlier;
}

#ifdef __GLIBC__
#define NOTING(call)                                                                    \
    int result = call;                                                                  \
    note_look(path, !result && S_ISREG(status->st_mode) && status->st_mode & S_IXUSR); \
    return result

/* A program that was built before glibc 2.33 calls __xstat, which dlsym does not find in a later glibc. */
#define HOOK_OLD_STAT(name)                                             \
    int __x##name(int version, const char *path, struct name *status) { \
        static int (*old)(int, const char *, struct name *);            \
        static int (*real)(const char *, struct name *);                \
        if (!old && !real && !(old = dlsym(RTLD_NEXT, "__x" #name))) {  \
            dlerror();                                                  \
            real = dlsym(RTLD_NEXT, #name);                             \
        }                                                               \
        NOTING(old ? old(version, path, status) : real(path, status));  \
    }
HOOK_OLD_STAT(stat)
HOOK_OLD_STAT(stat64)

#if __GLIBC_PREREQ(2, 33)
#define HOOK_STAT(name)                               \
    int name(const char *path, struct name *status) { \
        static __typeof__(name) *real;                \
        if (!real) real = dlsym(RTLD_NEXT, #name);    \
        NOTING(real(path, status));                   \
    }
HOOK_STAT(stat)
HOOK_STAT(stat64)
#endif

typedef struct {
    int number, arguments, size;
} Header;

static volatile pid_t command;
enum { OUTPUT, ERRORS, SCRATCH, PROGRAM }; /* the first strings that a worker sends */
static const char *scratch = "";

static int transfer(int worker, void *data, size_t size, int sends) {
    while (size) {
        ssize_t done = sends ? send(worker, data, size, MSG_NOSIGNAL) : read(worker, data, size);
        if (done < 0 && errno == EINTR) continue;
        if (done <= 0) return 0;
        data = (char *)data + done, size -= done;
    }
    return 1;
}

/* Sends the step to a worker. The result is the connection, or -1. */
static int call_worker(const char *folder, Words words) {
    struct sockaddr_un address = {AF_UNIX};
    const char *queue = "links"; /* pool.py has a socket for each */
    for (Words word = words; *word; word++)
        if (!strcmp(*word, "-c")) queue = "compiles";
    if (snprintf(address.sun_path, sizeof address.sun_path, "%s/%s", folder, queue) >= sizeof address.sun_path) return -1;
    if (fcntl(0, F_GETFD) < 0 || fcntl(1, F_GETFD) < 0 || fcntl(2, F_GETFD) < 0) return -1;
    int worker = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int shared[] = {open(".", O_PATH | O_CLOEXEC), 1, 2};
    if (connect(worker, (struct sockaddr *)&address, sizeof address)) return -1;

    char *strings;
    size_t size;
    FILE *stream = open_memstream(&strings, &size);
    for (Words word = words; *word; word++) fwrite(*word, strlen(*word) + 1, 1, stream);
    for (Words entry = environ; *entry; entry++) fwrite(*entry, strlen(*entry) + 1, 1, stream);
    if (fclose(stream)) return -1;

    Header header = {umask(0), count(words), size};
    umask(header.number);
    union {
        struct cmsghdr first;
        char space[CMSG_SPACE(sizeof shared)];
    } rights = {{.cmsg_len = CMSG_LEN(sizeof shared), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&rights.first), shared, sizeof shared);
    struct iovec part = {&header, sizeof header};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    int is_sent = sendmsg(worker, &message, MSG_NOSIGNAL) == sizeof header && transfer(worker, strings, size, 1);
    return is_sent ? worker : -1;
}

static void forward(int number, siginfo_t *origin, void *unused) {
    int is_from_terminal = origin->si_code == SI_KERNEL && number != SIGHUP; /* it tells the command itself */
    if (!is_from_terminal) kill(command, number);
}

static void redirect(const char *path, int number) {
    if (*path) dup2(open(path, O_WRONLY | O_APPEND | O_CLOEXEC), number);
}

/* Runs what the worker sent. The result is its exit status, or the negated signal that ended it. */
static int run_command(Header header, char *strings) {
    char **words = calloc(header.size + 2, sizeof *words), **next = words;
    for (char *word = strings; word < strings + header.size; word += strlen(word) + 1) {
        *next++ = word;
        if (next == words + PROGRAM + header.arguments) next++;
    }
    scratch = words[SCRATCH];
    static const int ending[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP};
    struct sigaction earlier[4], forwarding = {.sa_sigaction = forward, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigset_t blocked, unblocked;
    sigemptyset(&blocked);
    for (int n = 0; n < 4; n++) sigaddset(&blocked, ending[n]);
    sigprocmask(SIG_BLOCK, &blocked, &unblocked);
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL); /* if our parent ignores it, no status can be had */
    if ((command = fork()) <= 0) {
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &unblocked, NULL);
        redirect(words[OUTPUT], 1);
        redirect(words[ERRORS], 2);
        if (!command) really_start(&(Request){0}, 1, words[PROGRAM], words + PROGRAM, words + PROGRAM + header.arguments + 1);
        int is_missing = errno == ENOENT;
        dprintf(2, "keepmark: error: cannot run %s: %m\n", words[PROGRAM]);
        _exit(is_missing ? 127 : 126);
    }
    for (int n = 0; n < 4; n++) sigaction(ending[n], &forwarding, &earlier[n]);
    sigprocmask(SIG_SETMASK, &unblocked, NULL);
    int status = 0;
    while (waitpid(command, &status, 0) < 0 && errno == EINTR) continue;
    for (int n = 0; n < 4; n++) sigaction(ending[n], &earlier[n], NULL);
    signal(SIGCHLD, on_child);
    return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

/* Ends as the command did, by its signal if one ended it: make and shells look at that. */
static void exit_with(int status) {
    if (status < 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0}); /* our core would replace the command's */
        signal(-status, SIG_DFL);
        raise(-status);
    }
    _exit(status < 0 ? 128 - status : status);
}

static int remove_file(const char *path, const struct stat *status, int kind, struct FTW *place) {
    remove(path);
    return 0;
}

/* Python forgets which signals it was started with as ignored. signals.py reads this. */
static void note_ignored(void) {
    unsigned bits = 0;
    struct sigaction action;
    for (int number = 1; number < 32; number++)
        if (!sigaction(number, NULL, &action) && action.sa_handler == SIG_IGN) bits |= 1u << (number - 1);
    char text[16];
    sprintf(text, "%x", bits);
    setenv("KEEPMARK_IGNORED", text, 1);
}

/* `words` would start the step script. This does not return. */
static void be_step(const char *folder, Words words) {
    Words tool = words + PYTHON_WORDS;
    int worker = call_worker(folder, tool), has_run = 0, status = 0;
    Header header;
    while (worker >= 0 && transfer(worker, &header, sizeof header, 0)) {
        if (!header.arguments) {
            transfer(worker, &(char){0}, 1, 0);
            exit_with(header.number);
        }
        char *strings = malloc(header.size);
        if (!transfer(worker, strings, header.size, 0)) break;
        has_run = !*strings; /* if its output goes to the worker and that dies, it must run again */
        status = run_command(header, strings);
        transfer(worker, &(Header){status}, sizeof header, 1);
    }
    /* The worker has gone, and has left its private files to us because the command was writing them. */
    if (*scratch) nftw(scratch, remove_file, 8, FTW_DEPTH | FTW_PHYS);
    int is_building = !access(script, R_OK);
    if (status < 0 || (has_run && !is_building)) exit_with(status);
    if (has_run) {
        char text[16];
        sprintf(text, "%d", status);
        setenv(ENDED, text, 1);
    }
    if (is_building) {
        note_ignored();
        really_start(&(Request){0}, 0, python, words, environ);
    }
    if (has_run) exit_with(status);
    setenv("KEEPMARK_STEP", "1", 1);
    execvp(tool[0], tool + 1);
    _exit(127);
}
#endif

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
    static const char *const builders[] = {"make", "gmake", "ninja", NULL};
    /* CMake runs `ninja -t restat`, which looks at everything. */
    int is_builder = argc > 0 && is_among(argv[0], builders);
    for (int n = 1; n < argc; n++) is_builder &= !!strcmp(argv[n], "-t");
    if (is_builder && !access(script, R_OK)) strcpy(stpcpy(looked_at, folder), "/looked-at");
    if (argc > HOST_WORDS + PYTHON_WORDS + 1 && !strcmp(argv[HOST_WORDS - 1], HOST_NAME)) be_step(folder, argv + HOST_WORDS);
    /* A tool started in a way that no hook sees, by execl or by a static program, hands itself over here.
     * For a script the kernel's name is not the interpreter's, whose arguments these are. */
    const char *file = (const char *)getauxval(AT_EXECFN);
    int is_self = file && argc > 0 && (is_among(argv[0], tools) || is_among(argv[0], wrappers));
    if (is_self && !lookup(environ, STEP) && !access(script, R_OK) && is_step(file, argv, 0))
        start_step(&(Request){0}, file, argv, environ);
#endif
}
