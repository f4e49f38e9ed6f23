"""The options that make Open MPI use one transport and no other."""

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]


def _mca(**parameters: str) -> list[str]:
    return [word for name, value in parameters.items() for word in ("--mca", name, value)]


SHARED_MEMORY = _mca(pml="ob1", btl="self,vader")
UCX = [*_mca(pml="ucx", osc="ucx", btl="self", pml_ucx_devices="any", pml_ucx_tls="any"),
       "-x", "UCX_TLS=rc_verbs,ud_verbs,self"]
LIBFABRIC = [*_mca(pml="cm", mtl="ofi", osc="pt2pt", btl="self",
                   mtl_ofi_provider_include="verbs;ofi_rxm"), "-x", "FI_UNIVERSE_SIZE=4"]
