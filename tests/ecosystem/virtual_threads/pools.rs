//! Connection pools, whose waiters block on locks of std or parking_lot while a holder waits on gmp.

use crate::{each, on_goroutines};
use gmp::net::TcpListener;
use std::io::{BufRead, BufReader, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

const MOMENT: Duration = Duration::from_micros(200);

/// A logger that waits, as one does that sends its records down a channel.
struct SlowLogger(AtomicUsize);

impl log::Log for SlowLogger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        // ureq says this while it holds its pool's lock.
        if record.args().to_string().starts_with("Use pooled") {
            self.0.fetch_add(1, SeqCst);
            gmp::sleep(MOMENT);
        }
    }

    fn flush(&self) {}
}

/// Answers each request with its path.
fn serve_paths(listener: TcpListener) {
    for connection in listener.incoming().map(Result::unwrap) {
        gmp::spawn(move || {
            let mut path = String::new();
            for line in BufReader::new(&connection).lines().map_while(Result::ok) {
                if let Some(rest) = line.strip_prefix("GET ") {
                    path = rest.split(' ').next().unwrap().to_owned();
                } else if line.is_empty() {
                    let response = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{path}", path.len());
                    (&connection).write_all(response.as_bytes()).unwrap();
                }
            }
        });
    }
}

#[test]
fn ureq_gives_each_caller_its_answer_while_others_wait_for_the_pool() {
    static LOGGER: SlowLogger = SlowLogger(AtomicUsize::new(0));
    log::set_logger(&LOGGER).unwrap();
    log::set_max_level(log::LevelFilter::Debug);
    on_goroutines(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        gmp::spawn(|| serve_paths(listener));
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        each(8, |index| {
            for round in 0..5 {
                let mut response = agent.get(format!("http://{address}/{index}/{round}")).call().unwrap();
                assert_eq!(response.body_mut().read_to_string().unwrap(), format!("/{index}/{round}"));
                gmp::yield_now();
            }
        });
        assert_ne!(LOGGER.0.swap(0, SeqCst), 0, "nobody has waited under the pool's lock");
    });
}

/// Its connections count their uses.
struct Counters;

impl r2d2::ManageConnection for Counters {
    type Connection = u32;
    type Error = std::io::Error;

    fn connect(&self) -> std::io::Result<u32> {
        Ok(0)
    }

    fn is_valid(&self, _: &mut u32) -> std::io::Result<()> {
        Ok(())
    }

    fn has_broken(&self, _: &mut u32) -> bool {
        false
    }
}

#[test]
fn r2d2_serves_every_caller_while_the_holder_of_its_connection_waits() {
    on_goroutines(|| {
        let builder = r2d2::Pool::builder().max_size(1).idle_timeout(None).max_lifetime(None);
        let pool = builder.connection_timeout(crate::support::patience() / 4).build(Counters).unwrap();
        each(8, |_| {
            for _ in 0..5 {
                let mut connection = pool.get().unwrap();
                gmp::sleep(MOMENT);
                *connection += 1;
            }
        });
        assert_eq!(*pool.get().unwrap(), 40);
    });
}
