/* What the cases share. They need at least two devices, named as --devices names them. */
#pragma once

#include "harness/harness.h"

/* Makes `dev` that device, with a PD of its own. */
void use_device(int number);

/* An end on that device, which `dev` then is. */
#define END_ON(number, ...) (use_device(number), NEW_END(__VA_ARGS__))
/* Connects two ends of this process, each on its own device. */
void join_across(struct end *one, struct end *other);

/* Each waits for the command to succeed. */
#define RUN(...) AT(run_command((const char *[]){__VA_ARGS__, NULL}))
void run_command(const char *const words[]);
#define INJECT(...) AT(inject(__VA_ARGS__))
void inject(const char *format, ...) AR_PRINTF(1, 2);

/* The address of the device's GID, which must be IPv4's. Valid until the next call. */
const char *address_of(int number);
