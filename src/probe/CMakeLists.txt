# What the command needs to check an option before the program starts.
add_library(ar_probe_options STATIC device_list.c fault_spec.c pcap.c
  profile/drivers.c profile/keys.c profile/profile.c profile/reader.c profile/shipped.c
  profile/text.c)
target_link_libraries(ar_probe_options PUBLIC ar_base)

add_library(ar_probe STATIC
  capture.c connections.c control.c fault_verbs.c faults.c findings.c links.c outage.c packets.c
  probe.c profile/lower.c requests.c resources.c snapshot.c strict_requests.c strict_verbs.c)
target_link_libraries(ar_probe PUBLIC ar_probe_options ar_cm ar_roce ar_link_local ar_core)
