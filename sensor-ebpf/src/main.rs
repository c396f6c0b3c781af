//! The probes. Each is a raw tracepoint, which loads on kernels that refuse fentry and BPF-LSM
//! and needs neither tracefs nor `perf_event_open`.
//!
//! Code that is shaped for the verifier's sake is tagged `VERIFIER`.

#![no_std]
#![no_main]

mod discovery;
mod files;
mod keepers;
mod kernel;
mod maps;
mod paths;
mod processes;
mod record;
mod signals;
mod sockets;
mod syscalls;

/// The kernel lends its memory-reading helpers to GPL-compatible programs only.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects this loop, so a probe that could panic does not load.
    loop {}
}
