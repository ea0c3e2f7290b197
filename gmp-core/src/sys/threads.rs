//! What each thread of the process is doing. Only Linux tells, through `/proc`.

use std::fs;

/// The kernel's number for a thread.
pub(crate) type ThreadId = i32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    /// Or waiting for a CPU or a disk.
    Running,
    /// On a futex, with no timeout: only another thread can wake it.
    WaitingForThread,
    /// In any other call.
    Sleeping,
}

/// Two equal ones that are not `Running` mean that the thread has not run in between.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Thread {
    pub id: ThreadId,
    pub name: String,
    pub activity: Activity,
    /// How often it has gone to sleep.
    sleeps: u64,
}

impl Thread {
    pub(crate) fn is_main(&self) -> bool {
        self.id.cast_unsigned() == std::process::id()
    }
}

pub(crate) fn current() -> Option<ThreadId> {
    fs::read_link("/proc/thread-self").ok()?.file_name()?.to_str()?.parse().ok()
}

pub(crate) fn ids() -> Option<Vec<ThreadId>> {
    fs::read_dir("/proc/self/task")
        .ok()?
        .map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect()
}

/// `None` also if a thread has ended during the look.
pub(crate) fn all() -> Option<Vec<Thread>> {
    ids()?.into_iter().map(look).collect()
}

/// `None` if it has ended.
pub(crate) fn is_running(id: ThreadId) -> Option<bool> {
    look(id).map(|thread| thread.activity == Activity::Running)
}

pub(crate) fn is_any_other_running() -> bool {
    let own = current();
    all().is_none_or(|all| {
        all.iter().any(|thread| thread.activity == Activity::Running && Some(thread.id) != own)
    })
}

fn look(id: ThreadId) -> Option<Thread> {
    let status = fs::read(format!("/proc/self/task/{id}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"));
    let activity = match field("State")?.starts_with('S') {
        true if waits_for_thread(id) => Activity::WaitingForThread,
        true => Activity::Sleeping,
        false => Activity::Running,
    };
    Some(Thread {
        id,
        name: field("Name")?.into(),
        activity,
        sleeps: field("voluntary_ctxt_switches")?.parse().ok()?,
    })
}

/// The file has the number of the system call, and then its arguments. A futex's timeout is the fourth.
#[cfg(target_os = "linux")]
fn waits_for_thread(id: ThreadId) -> bool {
    let call = fs::read_to_string(format!("/proc/self/task/{id}/syscall")).unwrap_or_default();
    matches!(call.split(' ').collect::<Vec<_>>()[..], [number, _, _, _, "0x0", ..] if number.parse() == Ok(libc::SYS_futex))
}

#[cfg(not(target_os = "linux"))]
fn waits_for_thread(_: ThreadId) -> bool {
    false
}
