/* Draws on much of the C library, so that the library's own code makes up the program. */
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <wchar.h>
#ifdef __linux__
#include <regex.h>
#endif

static int by_text(const void *a, const void *b) { return strcoll(*(char **)a, *(char **)b); }

int main(int count, char **words) {
    char line[80];
    double x = 0;
    time_t now = time(NULL);
    setlocale(LC_ALL, "");
    qsort(words, count, sizeof *words, by_text);
    sscanf(words[0], "%lf", &x);
    strftime(line, sizeof line, "%c", localtime(&now));
    printf("%s %g %s\n", line, pow(sin(x), log(x)) + lgamma(x) + strtod(words[0], NULL), strerror(count));
    fwprintf(fopen(words[0], "w"), L"%s %ld", getenv("HOME"), strtol(words[0], NULL, 0));
#ifdef __linux__
    regex_t pattern;
    regcomp(&pattern, words[0], REG_EXTENDED);
    return regexec(&pattern, line, 0, NULL, 0);
#endif
}
