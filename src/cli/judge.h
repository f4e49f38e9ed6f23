/* The command's part in the verdict on a run: see probe/ledger.h. */
#pragma once

#include <stdbool.h>

/*
 * After ar_validate_options(): hands the log and a new ledger down, if the options need them. With
 * `stays`, the caller waits for the run and then calls ar_judge_conclude(). Otherwise the program
 * that this process becomes is the judge.
 */
void ar_judge_prepare(bool stays);

/* The status with which the run is to end. */
int ar_judge_conclude(int status);

/* Whether the verdict must not be left to the program, which may never call libc's exit. */
bool ar_judge_must_stay(void);

/* Runs the program as a child, passes signals on to it, and ends as the verdict says. */
_Noreturn void ar_judge_run(char **program);
