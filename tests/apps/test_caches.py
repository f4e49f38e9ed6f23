"""Registration caches that watch for unmaps still see them, and so does the device."""

import stock

UCM = "libucm.so.0 libucs.so.0"


class Caches(stock.TestCase):
    def check(self, stack, **env):
        program = self.start([self.install(f"bin/cache_{stack}")], self.server_host, env)
        program.finish(60)
        for call in ("munmap", "munmap of shared memory", "mremap", "mmap", "shmdt", "the device"):
            self.assertIn(f"{call}: seen", program.output.splitlines())

    def test_ucx_patches_code(self):
        self.check("ucx", UCX_MEM_MMAP_HOOK_MODE="bistro")

    def test_ucx_before_libc_patches_code(self):
        """What UCX finds to patch depends on the order of the libraries."""
        self.check("ucx", UCX_MEM_MMAP_HOOK_MODE="bistro", LD_PRELOAD=UCM)

    def test_ucx_before_libc_patches_symbols(self):
        """In the other order, UCX 1.13 deadlocks in its own malloc."""
        self.check("ucx", UCX_MEM_MMAP_HOOK_MODE="reloc", LD_PRELOAD=UCM)

    def test_libfabric_memhooks(self):
        self.use_interface()
        self.check("libfabric", FI_MR_CACHE_MONITOR="memhooks")


if __name__ == "__main__":
    stock.main()
