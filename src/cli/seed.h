/* The seed of --chaos, which all processes of a run share. */
#pragma once

/*
 * Picks one if none was given, and prints how to repeat the run. `words` are the arguments of the
 * subcommand, and its options end where `program` begins among them.
 */
void ar_seed_settle(const char *subcommand, char **words, char **program);
