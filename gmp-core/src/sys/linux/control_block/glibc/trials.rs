//! The part of the self-test that does for real what a newer glibc could do differently: `dlopen` and `setuid`.
//!
//! Debuggers and security tools can see these trials, and one copies the process. So they run only on a version that
//! `scripts/libcs` has not covered. A trial that the system does not let run gives `None`, and counts for nothing.

use super::super::ControlBlock;
use super::thread_pointer::at;
use libc::c_int;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::time::{Duration, Instant};

const NEWEST_TESTED: (u32, u32) = (2, 43);
/// The first value of the trial library's one thread-local.
const FIRST_VALUE: u64 = 0x676d_7020_7472_6961;
/// Where that library has the word in which the loader puts the thread-local's offset.
const OFFSET_WORD: u64 = 448;

pub(super) fn are_due() -> bool {
    // SAFETY: it returns a static C string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    numbers.next().flatten().zip(numbers.next().flatten()).is_none_or(|version| version > NEWEST_TESTED)
}

pub(super) fn run(block: &mut ControlBlock) -> Result<(), &'static str> {
    if dlopen_reaches(block.header().thread_pointer()) == Some(false) {
        return Err("this glibc's dlopen does not reach control blocks");
    }
    // The copy of the process hangs too if another thread held the list's lock just then.
    if (0..3).all(|_| setuid_returns(block) == Some(false)) {
        return Err("this glibc's setuid does not pass over control blocks");
    }
    Ok(())
}

/// Whether loading a library gives its static thread-local the first value in the block at `base`.
pub(in super::super) fn dlopen_reaches(base: usize) -> Option<bool> {
    // SAFETY: C strings, and a new descriptor. The library has no code, and its link map starts with its address.
    unsafe {
        let descriptor = libc::syscall(libc::SYS_memfd_create, c"gmp-self-test".as_ptr(), libc::MFD_CLOEXEC);
        let mut file = (descriptor >= 0).then(|| File::from_raw_fd(descriptor as c_int))?;
        file.write_all(&library().iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>()).ok()?;
        // A debugger would take `/proc/self` for its own.
        let path = CString::new(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())).ok()?;
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        if handle.is_null() {
            libc::dlerror();
            return None;
        }
        let offset = at::<isize>(handle.cast::<usize>().read(), OFFSET_WORD as isize).read();
        let has_reached = at::<u64>(base, offset).read_volatile() == FIRST_VALUE;
        libc::dlclose(handle);
        Some(has_reached)
    }
}

/// A whole ELF file, in words: one writable segment, with one initial-exec thread-local and a relocation to it.
fn library() -> Vec<u64> {
    let (machine, relocation) = if cfg!(target_arch = "x86_64") { (62, 18) } else { (183, 1030) };
    let (dynamic, relocations, symbols, value, len) = (288, 400, 424, OFFSET_WORD + 8, OFFSET_WORD + 16);
    let segment = |kind: u32, start, len, alignment| {
        [u64::from(libc::PF_R | libc::PF_W) << 32 | u64::from(kind), start, start, start, len, len, alignment]
    };
    let parts: [&[u64]; 9] = [
        // A little-endian 64-bit shared library, with four program headers.
        &[0x0001_0102_464c_457f, 0, 1 << 32 | machine << 16 | 3, 0, 64, 0, 56 << 48 | 64 << 32, 4],
        &segment(libc::PT_LOAD, 0, len, crate::sys::memory::page_size() as u64),
        &segment(libc::PT_DYNAMIC, dynamic, relocations - dynamic, 8),
        &segment(libc::PT_TLS, value, 8, 8),
        &segment(libc::PT_GNU_STACK, 0, 0, 16),
        // DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ, DT_RELAENT, DT_FLAGS with DF_STATIC_TLS, and the end.
        &[5, symbols, 6, symbols, 7, relocations, 8, 24, 9, 24, 30, 16, 0, 0],
        &[OFFSET_WORD, relocation, 0],
        // The null symbol, which stands for the library itself.
        &[0, 0, 0],
        &[0, FIRST_VALUE],
    ];
    parts.concat()
}

/// Whether a change of credentials that changes nothing returns, with blocks on the list and on a block. It is made
/// in a copy of the process, so that a hang or an abort stays there. The program is not told of that child.
pub(in super::super) fn setuid_returns(block: &mut ControlBlock) -> Option<bool> {
    // SAFETY: with no flags, `clone` is a fork without handlers or a signal. The child makes only async-signal-safe
    // calls, and never returns.
    unsafe {
        let child = libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) as libc::pid_t;
        if child == 0 {
            block.call(&mut || libc::_exit(libc::setresgid(!0, !0, !0)));
        }
        let (deadline, mut status) = (Instant::now() + Duration::from_secs(1), 0);
        let mut wait = |flags: c_int| {
            libc::syscall(libc::SYS_wait4, child, &raw mut status, libc::__WCLONE | flags, 0usize)
        };
        while child > 0 && wait(libc::WNOHANG) == 0 {
            if Instant::now() > deadline {
                libc::kill(child, libc::SIGKILL);
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        // A seccomp filter may refuse the call, or kill its caller.
        let is_refused = libc::WIFEXITED(status) && status != 0 || libc::WTERMSIG(status) == libc::SIGSYS;
        (child > 0 && !is_refused).then_some(status == 0)
    }
}
