/* Puts the device together. */
#pragma once

/* Registers the links and layers with the core, once, before anything asks it about the device. */
void ar_preload_start(void);
