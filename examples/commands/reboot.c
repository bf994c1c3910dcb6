#include "command.h"

static int reboot(void) { return 0; }
COMMAND(reboot, reboot);
