/* Everything that a test of the verbs needs. ../verbs/README.md shows how to write one. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "buffer.h"
#include "calls.h"
#include "case.h"
#include "device.h"
#include "end.h"
#include "log.h"
#include "pages.h"
#include "side.h"
#include "soft_roce.h"
#include "work.h"
