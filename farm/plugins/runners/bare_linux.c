/* The harness as a whole program. */
#include "bare_system.h"
#include "harness.c"
