//! Reading numbers from `/proc`. Each is unknown without it, or without a spare descriptor.

use std::fs::File;
use std::io::Read;
use std::mem::take;

/// The number in a file that holds nothing else.
pub(super) fn number(path: &str) -> Option<usize> {
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The number on the line `name: number [unit]`. It does not allocate, so a rescuer may ask.
pub(in crate::sys) fn field(path: &str, name: &str) -> Option<usize> {
    let (mut file, mut chunk) = (File::open(path).ok()?, [0; 1024]);
    // A line may be long, and a task's name may be any bytes. So only a line's start is kept, and only a value is text.
    let (mut line, mut len) = ([0; 64], 0);
    loop {
        let count = file.read(&mut chunk).ok().filter(|&count| count > 0)?;
        for &byte in &chunk[..count] {
            if byte != b'\n' {
                line[len] = byte;
                len = (len + 1).min(line.len() - 1);
            } else if let Some([b':', rest @ ..]) = line[..take(&mut len)].strip_prefix(name.as_bytes()) {
                return str::from_utf8(rest).ok()?.split_whitespace().next()?.parse().ok();
            }
        }
    }
}
