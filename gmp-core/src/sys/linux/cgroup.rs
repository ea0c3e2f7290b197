//! The CPU quota of the process's control group, in version 1 or 2.

use std::io;
use std::path::{Path, PathBuf};

/// Where hierarchies usually are, for a process that cannot read its mounts.
const USUAL_MOUNTS: [(&str, bool); 2] = [("/sys/fs/cgroup", true), ("/sys/fs/cgroup/cpu", false)];

/// How many CPUs the tightest quota of the group and its ancestors amounts to, rounded up.
///
/// # Errors
/// If a file that is there cannot be opened just now, as when no descriptor is free.
pub(crate) fn cpu_quota() -> io::Result<Option<usize>> {
    let read = |path: &Path| match std::fs::read(path) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)) => {
            Err(error)
        }
        Err(_) => Ok(String::new()),
    };
    quota_from(read)
}

/// `read` gives an empty text for a file that is not there.
fn quota_from(read: impl Fn(&Path) -> io::Result<String>) -> io::Result<Option<usize>> {
    let (groups, mounts) = (read("/proc/self/cgroup".as_ref())?, read("/proc/self/mountinfo".as_ref())?);
    let mut mounts: Vec<_> = mounts.lines().filter_map(Mount::parse).collect();
    for (point, unified) in USUAL_MOUNTS {
        if mounts.iter().all(|mount| mount.point != Path::new(point)) {
            mounts.push(Mount { root: "/".into(), point: point.into(), unified });
        }
    }
    let mut quotas = Vec::new();
    for mount in mounts {
        // A container may be told its group's path on the host, and have that group as the root of its mount.
        let group = own_group(&groups, mount.unified).and_then(|group| group.strip_prefix(&mount.root).ok());
        for directory in group.unwrap_or("".as_ref()).ancestors().map(|group| mount.point.join(group)) {
            quotas.extend(whole_cpus(&match mount.unified {
                true => read(&directory.join("cpu.max"))?,
                false => {
                    read(&directory.join("cpu.cfs_quota_us"))?
                        + " "
                        + &read(&directory.join("cpu.cfs_period_us"))?
                }
            }));
        }
    }
    Ok(quotas.into_iter().min())
}

/// A mounted hierarchy that may have the CPU controller.
struct Mount {
    /// The group that is at `point`.
    root: PathBuf,
    point: PathBuf,
    /// It is of version 2.
    unified: bool,
}

impl Mount {
    /// From `id parent device root point options... - type source options`.
    fn parse(line: &str) -> Option<Self> {
        let (place, kind) = line.split_once(" - ")?;
        let (mut place, mut kind) = (place.split(' ').skip(3).map(unescape), kind.split(' '));
        let unified = match kind.next()? {
            "cgroup2" => true,
            "cgroup" if has_cpu(kind.next_back()?) => false,
            _ => return None,
        };
        Some(Self { root: place.next()?, point: place.next()?, unified })
    }
}

/// From lines of `id:controllers:path`. Version 2's has no controllers.
fn own_group(groups: &str, unified: bool) -> Option<&Path> {
    groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        (if unified { controllers.is_empty() } else { has_cpu(controllers) }).then(|| Path::new(path))
    })
}

fn has_cpu(list: &str) -> bool {
    list.split(',').any(|name| name == "cpu")
}

/// The kernel writes these four characters of a path in octal.
fn unescape(path: &str) -> PathBuf {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    escapes.iter().fold(path.to_owned(), |path, (escape, plain)| path.replace(escape, plain)).into()
}

/// From `quota period`. No limit is written as `max` or `-1`.
fn whole_cpus(text: &str) -> Option<usize> {
    let mut numbers =
        text.split_whitespace().map(|word| word.parse::<usize>().ok().filter(|&number| number > 0));
    Some(numbers.next()??.div_ceil(numbers.next()??))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota(files: &[(&str, &str)]) -> Option<usize> {
        let find = |path: &Path| files.iter().find(|(name, _)| Path::new(name) == path);
        quota_from(|path| Ok(find(path).map_or("", |(_, text)| text).to_owned())).unwrap()
    }

    #[test]
    fn the_tightest_ancestor_counts_and_is_rounded_up() {
        let with = |parent, own| {
            quota(&[
                ("/proc/self/cgroup", "0::/pods/app\n"),
                ("/proc/self/mountinfo", "30 24 0:26 / /my\\040groups rw shared:4 - cgroup2 cgroup2 rw\n"),
                ("/my groups/pods/cpu.max", parent),
                ("/my groups/pods/app/cpu.max", own),
            ])
        };
        assert_eq!(with("max 100000\n", "max 100000\n"), None);
        assert_eq!(with("max 100000\n", "150000 100000\n"), Some(2));
        assert_eq!(with("10000 100000\n", "400000 100000\n"), Some(1));
        assert_eq!(with("300000 100000\n", "100 0\n"), Some(3));
    }

    #[test]
    fn version_1_in_a_container_that_sees_the_hosts_path() {
        let with = |limit| {
            quota(&[
                ("/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/ab\n0::/\n"),
                (
                    "/proc/self/mountinfo",
                    "9 8 0:3 /docker/ab /cg/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n",
                ),
                ("/cg/cpu,cpuacct/cpu.cfs_quota_us", limit),
                ("/cg/cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
            ])
        };
        assert_eq!((with("-1\n"), with("250000\n")), (None, Some(3)));
    }

    #[test]
    fn without_proc_the_usual_mount_is_tried() {
        assert_eq!(quota(&[("/sys/fs/cgroup/cpu.max", "200001 100000")]), Some(3));
        assert_eq!(quota(&[]), None);
    }
}
