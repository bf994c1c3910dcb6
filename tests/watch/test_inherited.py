"""A watched build inherits the signals, limits and descriptors that a plain one does."""

import pytest

# It prints what it inherited.
SHOW = """
    #include <fcntl.h>
    #include <signal.h>
    #include <stdio.h>
    #include <sys/resource.h>
    #include <sys/stat.h>
    int main(void) {
        sigset_t mask;
        struct sigaction action;
        struct rlimit limit;
        sigprocmask(SIG_BLOCK, 0, &mask);
        for (int n = 1; n < 32; n++)
            if (!sigaction(n, 0, &action))
                printf("signal %d: %d %d\\n", n, action.sa_handler == SIG_IGN, sigismember(&mask, n));
        for (int n = 0; !getrlimit(n, &limit); n++) printf("limit %d: %lu\\n", n, limit.rlim_cur);
        for (int n = 0; n < 64; n++) printf("%d", fcntl(n, F_GETFD) >= 0);
        printf(" %o\\n", umask(0));
    }
"""


@pytest.mark.parametrize(
    "setting",
    [
        ":",
        "trap '' PIPE",
        "trap '' XFSZ CHLD HUP INT TERM USR1",
        "ulimit -Sn 200; umask 27; exec 7</dev/null <&-",
    ],
)
def test_a_build_inherits_what_its_caller_set(project, setting):
    project.write({"show.c": SHOW}).run("gcc show.c -o show")
    ways = ("", "keepmark run --")
    plain, watched = (project.run(["bash", "-c", f"{setting}; {way} ./show; :"]).stdout for way in ways)
    assert "signal 13" in plain
    assert watched == plain


@pytest.mark.parametrize("option", ["", "--enforce"])
def test_a_compiler_inherits_what_its_build_ignores(project, option):
    project.write({"show.c": SHOW, "a.c": "int x;"}).run("gcc show.c -o show")
    build = ["sh", "-c", "trap '' PIPE; gcc -wrapper ./show -S a.c; :"]
    assert "signal 13: 1 0" in project.run(["keepmark", "run", *option.split(), "--", *build]).stdout
