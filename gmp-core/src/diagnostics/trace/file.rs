//! A JSON array of trace events that can be read at any moment, since the process may die at any.
//!
//! Each write to a regular file ends with a provisional tail, which closes the array and which the
//! next write replaces. A kill can still cut a write short, but only between two pages, and no event
//! that fits in a page lies across two. The format allows for the missing bracket.

use std::fmt::{self, Write as _};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

const PAGE: usize = 4096;

pub(super) struct TraceFile {
    file: File,
    /// Otherwise it is a pipe or a device, which gets its tail only once.
    rewritable: bool,
    /// How many bytes are there to stay, and how many with the tail.
    settled: usize,
    len: usize,
    pending: String,
    line: String,
}

impl TraceFile {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        let file = File::create(path)?;
        let rewritable = file.metadata()?.is_file();
        let pending = r#"[{"ph":"M","pid":0,"tid":0,"name":"producer","args":{"name":"gmp"}}"#.into();
        Ok(Self { file, rewritable, settled: 0, len: 0, pending, line: String::new() })
    }

    /// Adds an object with these members.
    pub(super) fn event(&mut self, members: fmt::Arguments<'_>) {
        self.line.clear();
        _ = write!(self.line, ",\n{{{members}}}");
        let room = PAGE - (self.settled + self.pending.len()) % PAGE;
        if self.line.len() > room {
            self.pending.extend(std::iter::repeat_n(' ', room));
        }
        self.pending.push_str(&self.line);
    }

    /// Writes out the events so far, and after them those that `tail` adds, which stay only if `last`.
    pub(super) fn flush(&mut self, last: bool, tail: impl FnOnce(&mut Self)) -> io::Result<()> {
        let lasting = self.pending.len();
        if self.rewritable || last {
            tail(self);
            let leftovers = self.len.saturating_sub(self.settled + self.pending.len() + "\n]\n".len());
            self.pending.extend(std::iter::repeat_n(' ', leftovers).chain("\n]\n".chars()));
        }
        match self.rewritable {
            true => self.file.write_all_at(self.pending.as_bytes(), self.settled as u64)?,
            false => self.file.write_all(self.pending.as_bytes())?,
        }
        self.len = self.settled + self.pending.len();
        self.settled += lasting;
        self.pending.clear();
        Ok(())
    }
}

/// Text as the inside of a JSON string.
pub(super) struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0;
        while let Some(at) = rest.bytes().position(|byte| matches!(byte, ..b' ' | b'"' | b'\\')) {
            write!(f, "{}\\u{:04x}", &rest[..at], rest.as_bytes()[at])?;
            rest = &rest[at + 1..];
        }
        f.write_str(rest)
    }
}
