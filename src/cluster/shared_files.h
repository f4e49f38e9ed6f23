/* The files that all hosts of a cluster have in place of the machine's. Failures end the cluster.
 */
#pragma once

#include "cluster/plan.h"

/* In the supervisor's new mount namespace: /proc, the names of the hosts, and `ssh`. */
void ar_cluster_make_shared_files(const struct ar_cluster_plan *plan);

/* Has `path` show the text, if there is such a file. `name` is a new one in the cluster's folder.
 */
void ar_cluster_cover_file(const char *path, const char *name, const char *text);

/* False and errno on failure. */
bool ar_cluster_write_file(const char *path, const char *text);

/* Says that the cluster cannot do this, for the reason in errno, and what helps. Exits. */
_Noreturn void ar_cluster_refuse(const char *action);
