#include "preload/start.h"

#include <pthread.h>

#include "base/options.h"
#include "cm/cm.h"
#include "link/local/local.h"
#include "link/roce/roce.h"
#include "preload/shared_files.h"
#include "probe/probe.h"
#include "proxy/client/client.h"

/* Nothing runs when the library is loaded: most programs that inherit it never use RDMA. */
static void register_parts(void)
{
    ar_shared_files_start();
    ar_local_link_register();
    if (ar_options()->proxy)
        ar_proxy_client_register();
    else if (ar_options()->net)
        ar_roce_link_register(ar_options()->link == AR_LINK_WIRE);
    ar_cm_register();
    ar_probe_register();
}

void ar_preload_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, register_parts);
}
