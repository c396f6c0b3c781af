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
