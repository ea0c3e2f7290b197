//! Callers of PostgreSQL and Redis.

use crate::crowd::{CALLERS, wait_at_once};
use postgres::{Client, Config, NoTls};
use redis::Commands;
use std::cell::RefCell;

fn database() -> Config {
    std::env::var("DATABASE_URL").unwrap().parse().unwrap()
}

fn echo(client: &mut Client, number: usize) {
    let row = client.query_one("SELECT $1::bigint", &[&(number as i64)]).unwrap();
    assert_eq!(row.get::<_, i64>(0), number as i64);
}

/// Each has a connection, and waits for a lock in the server.
pub fn postgres() {
    let holder = RefCell::new(database().connect(NoTls).unwrap());
    holder.borrow_mut().batch_execute("SELECT pg_advisory_lock(1)").unwrap();
    let call = |number| {
        let mut client = database().connect(NoTls).unwrap();
        client.batch_execute("SELECT pg_advisory_lock_shared(1)").unwrap();
        echo(&mut client, number);
    };
    let waiting = || {
        let query = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";
        holder.borrow_mut().query_one(query, &[]).unwrap().get::<_, i64>(0) as usize
    };
    let release = || holder.borrow_mut().batch_execute("SELECT pg_advisory_unlock(1)").unwrap();
    wait_at_once(CALLERS, call, waiting, release);
}

/// They wait for a pool whose connections are all taken.
pub fn r2d2() {
    let pool = r2d2::Pool::new(r2d2_postgres::PostgresConnectionManager::new(database(), NoTls)).unwrap();
    let taken: Vec<_> = (0..pool.max_size()).map(|_| pool.get().unwrap()).collect();
    wait_at_once(CALLERS, |number| echo(&mut pool.get().unwrap(), number), || CALLERS, || drop(taken));
}

/// Each has a connection, and waits in `BLPOP` for a list of its own.
pub fn redis() {
    let client = redis::Client::open(std::env::var("REDIS_URL").unwrap()).unwrap();
    let connect = || client.get_connection().unwrap();
    let call = |number| {
        let (_, popped): (String, usize) = connect().blpop(format!("list:{number}"), 0.0).unwrap();
        assert_eq!(popped, number);
    };
    let (mut watcher, mut pusher) = (connect(), connect());
    let waiting = || {
        let info: redis::InfoDict = redis::cmd("INFO").arg("clients").query(&mut watcher).unwrap();
        info.get("blocked_clients").unwrap()
    };
    let release = || (0..CALLERS).for_each(|number| pusher.lpush(format!("list:{number}"), number).unwrap());
    wait_at_once(CALLERS, call, waiting, release);
}
