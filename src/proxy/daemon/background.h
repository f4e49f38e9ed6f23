/* `--background`: the proxy goes on in a child, and its caller returns once that has started. */
#pragma once

/* Opens /dev/null in place of any of the three that is closed, so that nothing else lands there. */
void ar_proxy_hold_standard_descriptors(void);

/* Returns in the child, with a descriptor for the call below. If the child ends first, it failed.
 */
int ar_proxy_detach(void);
void ar_proxy_release_caller(int caller);
