/* Refuses a bad fault, profile, check or output file before the program starts. */
#pragma once

/* Goes by the environment, and exits if something is wrong. */
void ar_validate_options(void);
