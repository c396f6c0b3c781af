//! Giving freed memory back to the system.

/// glibc keeps what has been freed in the middle of its heap, such as the kernel's parsed types or
/// a flood's records, until it is asked.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "no crate in use wraps this call")]
    // SAFETY: it takes the allocator's own locks, and moves nothing that is in use.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

/// After one large block has been freed, glibc would keep up to 64 MiB at the top of each thread's
/// heap, which `trim` does not reach. Call this before the first thread starts.
pub fn keep_little_spare() {
    #[cfg(target_env = "gnu")]
    for threshold in [nix::libc::M_MMAP_THRESHOLD, nix::libc::M_TRIM_THRESHOLD] {
        #[expect(unsafe_code, reason = "no crate in use wraps this call")]
        // SAFETY: it only sets a number, and ignores one that is out of range.
        unsafe {
            nix::libc::mallopt(threshold, 1 << 20);
        }
    }
}
