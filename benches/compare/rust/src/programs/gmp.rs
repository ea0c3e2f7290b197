//! The workloads that are shaped like whole programs, on gmp.

use crate::stackful::{dial, fork, serve};
use compare::programs::*;
use compare::{cpu_ns, ns_per, work};
use gmp::chan::{Sender, bounded};
use gmp::sync::Mutex;
use gmp::{go, sleep};
use std::io::{Read, Write};
use std::time::Instant;

pub fn fan_out() -> f64 {
    let start = Instant::now();
    let subscribe = |_| {
        let (tx, rx) = bounded(8);
        (tx, gmp::spawn(move || rx.iter().sum::<usize>()))
    };
    let (channels, subscribers): (Vec<_>, Vec<_>) = (0..SUBSCRIBERS).map(subscribe).unzip();
    for message in 0..MESSAGES {
        channels.iter().for_each(|tx| tx.send(message).unwrap());
    }
    drop(channels);
    let sum: usize = subscribers.into_iter().map(|subscriber| subscriber.join().unwrap()).sum();
    assert_eq!(sum, SUBSCRIBERS * MESSAGES * (MESSAGES - 1) / 2);
    ns_per(SUBSCRIBERS * MESSAGES, start)
}

pub fn lockstep() -> f64 {
    let (start, barrier) = (Instant::now(), std::sync::Arc::new(gmp::sync::Barrier::new(WORKERS)));
    fork(WORKERS, move |id| {
        for _ in 0..STEPS {
            assert_ne!(work(id as u64 + 1, 250), 0);
            barrier.wait();
        }
    });
    ns_per(WORKERS * STEPS, start)
}

pub fn crawler() -> f64 {
    let site = serve(|mut conn| {
        let mut number = [0; 4];
        while conn.read_exact(&mut number).is_ok() {
            conn.write_all(&page(u32::from_le_bytes(number))).unwrap();
        }
    });
    let (start, (give, take), (report, reports)) = (Instant::now(), bounded(FETCHERS), bounded(FETCHERS));
    (0..FETCHERS).for_each(|_| give.send(dial(site)).unwrap());
    let fetch = |number: u32| {
        let (give, take, report) = (give.clone(), take.clone(), report.clone());
        go!(move || {
            let (mut conn, mut page) = (take.recv().unwrap(), vec![0; PAGE_SIZE]);
            conn.write_all(&number.to_le_bytes()).unwrap();
            conn.read_exact(&mut page).unwrap();
            give.send(conn).unwrap();
            report.send(links(&page)).unwrap();
        });
    };
    let mut seen = vec![false; PAGES];
    seen[0] = true;
    fetch(0);
    for link in reports.iter().take(PAGES).flatten() {
        if !std::mem::replace(&mut seen[link as usize], true) {
            fetch(link);
        }
    }
    assert!(!seen.contains(&false));
    ns_per(PAGES, start)
}

pub fn chat() -> f64 {
    let ((say, said), (join, joined)) = (bounded::<[u8; 64]>(64), bounded(MEMBERS));
    let room = serve(move |mut conn| {
        let ((tx, inbox), mut out, mut line) = (bounded::<[u8; 64]>(64), conn.try_clone().unwrap(), [0; 64]);
        join.send(tx).unwrap();
        go!(move || inbox.iter().for_each(|line| out.write_all(&line).unwrap()));
        while conn.read_exact(&mut line).is_ok() {
            say.send(line).unwrap();
        }
    });
    go!(move || {
        let members: Vec<Sender<_>> = joined.iter().take(MEMBERS).collect();
        said.iter().for_each(|line| members.iter().for_each(|member| member.send(line).unwrap()));
    });
    let start = Instant::now();
    fork(MEMBERS, move |_| {
        let (mut conn, mut heard) = (dial(room), vec![0; 64 * MEMBERS]);
        for _ in 0..ROUNDS {
            conn.write_all(&[7; 64]).unwrap();
            conn.read_exact(&mut heard).unwrap();
            assert_eq!(heard.last(), Some(&7));
        }
    });
    ns_per(MEMBERS * MEMBERS * ROUNDS, start)
}

pub fn cache() -> f64 {
    let entries = &*Vec::from_iter((0..KEYS).map(|_| Mutex::new(None))).leak();
    let before = cpu_ns();
    fork(READERS, move |id| {
        let mut random = id as u64 + 1;
        for _ in 0..LOOKUPS {
            random = work(random, 50);
            let key = (random % KEYS as u64) as usize;
            let mut entry = entries[key].lock().unwrap();
            let value = entry.get_or_insert_with(|| {
                sleep(FILL_TIME);
                go!(move || {
                    sleep(LIFETIME);
                    *entries[key].lock().unwrap() = None;
                });
                key
            });
            assert_eq!(*value, key);
        }
    });
    (cpu_ns() - before) / (READERS * LOOKUPS) as f64
}

pub fn batcher() -> f64 {
    let (submit, submitted) = bounded::<([u8; 64], Sender<usize>)>(BATCH);
    go!(move || {
        let (mut log, mut bytes, mut waiting) = (std::fs::File::create("/dev/null").unwrap(), vec![], vec![]);
        while let Ok(first) = submitted.recv() {
            let deadline = Instant::now() + LINGER;
            let rest = std::iter::from_fn(|| submitted.recv_deadline(deadline).ok());
            for (record, reply) in std::iter::once(first).chain(rest).take(BATCH) {
                bytes.extend(record);
                waiting.push(reply);
            }
            log.write_all(&bytes).unwrap();
            waiting.drain(..).for_each(|reply| reply.send(bytes.len()).unwrap());
            bytes.clear();
        }
    });
    let start = Instant::now();
    fork(PRODUCERS, move |_| {
        for _ in 0..RECORDS {
            let (reply, written) = bounded(1);
            submit.send(([1; 64], reply)).unwrap();
            assert_ne!(written.recv().unwrap(), 0);
        }
    });
    ns_per(PRODUCERS * RECORDS, start)
}
