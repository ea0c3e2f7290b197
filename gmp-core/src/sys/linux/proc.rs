//! Reading numbers from `/proc`. Each is unknown without it, or without a spare descriptor.

/// The number in a file that holds nothing else.
pub(super) fn number(path: &str) -> Option<usize> {
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The number on the line `name: number [unit]`.
pub(in crate::sys) fn field(path: &str, name: &str) -> Option<usize> {
    let text = std::fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&text); // a task's name may be any bytes
    let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    rest.split_whitespace().next()?.parse().ok()
}
