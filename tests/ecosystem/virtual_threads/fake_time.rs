//! Crates that know nothing of gmp, under fake time.

use backon::{BlockingRetryable, ExponentialBuilder};
use std::time::{Duration, Instant};

const HOUR: Duration = Duration::from_secs(3600);

#[gmp::test(fake_time, no_leaks, intercept)]
fn backon_backs_off_for_hours_in_no_time() {
    let (start, mut attempts) = (Instant::now(), Vec::new());
    let policy = ExponentialBuilder::new().with_min_delay(HOUR).with_max_delay(4 * HOUR).with_max_times(5);
    let fail = || {
        attempts.push(start.elapsed());
        Err::<(), _>("refused")
    };
    assert!(fail.retry(policy).call().is_err());
    assert_eq!(attempts, [0, 1, 3, 7, 11, 15].map(|hours| HOUR * hours));
}

#[gmp::test(fake_time, intercept)]
fn parking_lot_and_ureq_time_out_on_the_dot() {
    let (start, mutex) = (Instant::now(), parking_lot::Mutex::new(()));
    let _held = mutex.lock();
    assert!(mutex.try_lock_for(HOUR).is_none());
    assert_eq!(start.elapsed(), HOUR);

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let agent =
        ureq::Agent::config_builder().proxy(None).timeout_recv_response(Some(HOUR)).build().new_agent();
    let result = agent.get(format!("http://{}/", silent.local_addr().unwrap())).call();
    assert!(matches!(result, Err(ureq::Error::Timeout(_))), "{result:?}");
    assert_eq!(start.elapsed(), 2 * HOUR);
}
