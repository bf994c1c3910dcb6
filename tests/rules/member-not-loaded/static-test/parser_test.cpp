#include "test.h"
static Test parses([] {});
