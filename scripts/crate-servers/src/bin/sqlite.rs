//! All connections share one of SQLite's, which keeps them apart with a pthread mutex.

use crate_servers::{address, converse};
use std::ffi::{CStr, CString, c_char, c_int};

type Row = extern "C" fn(&mut i64, c_int, &*const c_char, *const *const c_char) -> c_int;

#[link(name = "sqlite3")]
unsafe extern "C" {
    fn sqlite3_open_v2(path: *const c_char, database: &mut usize, flags: c_int, vfs: *const c_char) -> c_int;
    fn sqlite3_exec(database: usize, sql: *const c_char, row: Row, result: &mut i64, error: usize) -> c_int;
}

/// `SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_FULLMUTEX`
const FLAGS: c_int = 0x1_0006;

/// Returns the first column of the last row.
fn execute(database: usize, sql: String) -> i64 {
    extern "C" fn keep(result: &mut i64, _: c_int, first: &*const c_char, _: *const *const c_char) -> c_int {
        // SAFETY: SQLite passes each column as a C string.
        *result = unsafe { CStr::from_ptr(*first) }.to_str().unwrap().parse().unwrap();
        0
    }
    let (sql, mut result) = (CString::new(sql).unwrap(), 0);
    // SAFETY: the database is open for good, and may be shared.
    assert_eq!(unsafe { sqlite3_exec(database, sql.as_ptr(), keep, &mut result, 0) }, 0);
    result
}

#[cfg_attr(feature = "gmp", gmp::main(intercept_threads = true))]
fn main() {
    let mut database = 0;
    // SAFETY: the path is a C string.
    assert_eq!(unsafe { sqlite3_open_v2(c":memory:".as_ptr(), &mut database, FLAGS, std::ptr::null()) }, 0);
    execute(database, "CREATE TABLE doubles (number INTEGER PRIMARY KEY, double INTEGER)".into());
    let double = move |n| {
        execute(database, format!("REPLACE INTO doubles VALUES ({n}, 2 * {n}); SELECT double FROM doubles WHERE number = {n}"))
    };
    for stream in std::net::TcpListener::bind(address()).unwrap().incoming() {
        std::thread::spawn(move || converse(stream?, double));
    }
}
