#include <cstdio>

#include "test.h"

static Test *first;

Test::Test(bool (*run)()) : run(run), next(first) { first = this; }

int main() {
    int count = 0, failed = 0;
    for (Test *each = first; each; each = each->next, count++) failed += !each->run();
    std::printf("%d run, %d failed\n", count, failed);
    return failed != 0;
}
