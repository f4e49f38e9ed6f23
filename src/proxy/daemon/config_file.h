/* The config file: INI, as people type it. */
#pragma once

#include "proxy/daemon/config.h"

/* Stores the settings that the file gives. If it fails, `problem` names the file and the line. */
bool ar_proxy_config_read(struct ar_proxy_config *config, const char *path,
                          struct ar_phrase *problem);
