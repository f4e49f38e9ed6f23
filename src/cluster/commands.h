/* The subcommands of `anyrdma cluster`. Each gets its own name as argv[0]. */
#pragma once

/* `anyrdma` is the path of that command. */
int ar_cluster_run(int argc, char **argv, const char *anyrdma);
int ar_cluster_exec(int argc, char **argv);
int ar_cluster_ssh(int argc, char **argv);
int ar_cluster_partition(int argc, char **argv);
int ar_cluster_heal(int argc, char **argv);
int ar_cluster_down(int argc, char **argv);
int ar_cluster_up(int argc, char **argv);
int ar_cluster_crash(int argc, char **argv);
int ar_cluster_restart(int argc, char **argv);
int ar_cluster_pause(int argc, char **argv);
int ar_cluster_resume(int argc, char **argv);
int ar_cluster_status(int argc, char **argv);
