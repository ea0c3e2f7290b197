//! The workloads that are shaped like whole programs, on tokio.

use crate::{dial, fork, serve};
use compare::programs::*;
use compare::{cpu_ns, ns_per, work};
use std::io::Write;
use std::time::Instant;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::channel;
use tokio::sync::{Mutex, oneshot};
use tokio::time::{sleep, timeout_at};

pub async fn fan_out() -> f64 {
    let start = Instant::now();
    let subscribe = |_| {
        let (tx, mut rx) = channel(8);
        let subscriber = tokio::spawn(async move {
            let mut sum = 0;
            while let Some(message) = rx.recv().await {
                sum += message;
            }
            sum
        });
        (tx, subscriber)
    };
    let (channels, subscribers): (Vec<_>, Vec<_>) = (0..SUBSCRIBERS).map(subscribe).unzip();
    for message in 0..MESSAGES {
        for tx in &channels {
            tx.send(message).await.unwrap();
        }
    }
    drop(channels);
    let mut sum = 0;
    for subscriber in subscribers {
        sum += subscriber.await.unwrap();
    }
    assert_eq!(sum, SUBSCRIBERS * MESSAGES * (MESSAGES - 1) / 2);
    ns_per(SUBSCRIBERS * MESSAGES, start)
}

pub async fn lockstep() -> f64 {
    let (start, barrier) = (Instant::now(), std::sync::Arc::new(tokio::sync::Barrier::new(WORKERS)));
    fork(WORKERS, |id| {
        let barrier = barrier.clone();
        async move {
            for _ in 0..STEPS {
                assert_ne!(work(id as u64 + 1, 250), 0);
                barrier.wait().await;
            }
        }
    })
    .await;
    ns_per(WORKERS * STEPS, start)
}

pub async fn crawler() -> f64 {
    let site = serve(|mut conn| async move {
        while let Ok(number) = conn.read_u32_le().await {
            conn.write_all(&page(number)).await.unwrap();
        }
    })
    .await;
    let (start, (give, take)) = (Instant::now(), async_channel::bounded(FETCHERS));
    let (report, mut reports) = channel(FETCHERS);
    for _ in 0..FETCHERS {
        give.send(dial(site).await).await.unwrap();
    }
    let fetch = |number: u32| {
        let (give, take, report) = (give.clone(), take.clone(), report.clone());
        tokio::spawn(async move {
            let (mut conn, mut page) = (take.recv().await.unwrap(), vec![0; PAGE_SIZE]);
            conn.write_u32_le(number).await.unwrap();
            conn.read_exact(&mut page).await.unwrap();
            give.send(conn).await.unwrap();
            report.send(links(&page)).await.unwrap();
        });
    };
    let mut seen = vec![false; PAGES];
    seen[0] = true;
    fetch(0);
    for _ in 0..PAGES {
        for link in reports.recv().await.unwrap() {
            if !std::mem::replace(&mut seen[link as usize], true) {
                fetch(link);
            }
        }
    }
    assert!(!seen.contains(&false));
    ns_per(PAGES, start)
}

pub async fn chat() -> f64 {
    let ((say, mut said), (join, mut joined)) = (channel::<[u8; 64]>(64), channel(MEMBERS));
    let room = serve(move |conn| {
        let (say, join) = (say.clone(), join.clone());
        async move {
            let ((tx, mut inbox), (mut conn, mut out), mut line) =
                (channel::<[u8; 64]>(64), conn.into_split(), [0; 64]);
            join.send(tx).await.unwrap();
            tokio::spawn(async move {
                while let Some(line) = inbox.recv().await {
                    out.write_all(&line).await.unwrap();
                }
            });
            while conn.read_exact(&mut line).await.is_ok() {
                say.send(line).await.unwrap();
            }
        }
    })
    .await;
    tokio::spawn(async move {
        let mut members = Vec::new();
        while members.len() < MEMBERS {
            members.push(joined.recv().await.unwrap());
        }
        while let Some(line) = said.recv().await {
            for member in &members {
                member.send(line).await.unwrap();
            }
        }
    });
    let start = Instant::now();
    fork(MEMBERS, move |_| async move {
        let (mut conn, mut heard) = (dial(room).await, vec![0; 64 * MEMBERS]);
        for _ in 0..ROUNDS {
            conn.write_all(&[7; 64]).await.unwrap();
            conn.read_exact(&mut heard).await.unwrap();
            assert_eq!(heard.last(), Some(&7));
        }
    })
    .await;
    ns_per(MEMBERS * MEMBERS * ROUNDS, start)
}

pub async fn cache() -> f64 {
    let entries = &*Vec::from_iter((0..KEYS).map(|_| Mutex::new(None))).leak();
    let before = cpu_ns();
    fork(READERS, move |id| async move {
        let mut random = id as u64 + 1;
        for _ in 0..LOOKUPS {
            random = work(random, 50);
            let key = (random % KEYS as u64) as usize;
            let mut entry = entries[key].lock().await;
            if entry.is_none() {
                sleep(FILL_TIME).await;
                tokio::spawn(async move {
                    sleep(LIFETIME).await;
                    *entries[key].lock().await = None;
                });
                *entry = Some(key);
            }
            assert_eq!(*entry, Some(key));
        }
    })
    .await;
    (cpu_ns() - before) / (READERS * LOOKUPS) as f64
}

pub async fn batcher() -> f64 {
    let (submit, mut submitted) = channel::<([u8; 64], oneshot::Sender<usize>)>(BATCH);
    tokio::spawn(async move {
        let (mut log, mut bytes, mut waiting) = (std::fs::File::create("/dev/null").unwrap(), vec![], vec![]);
        while let mut next @ Some(_) = submitted.recv().await {
            let deadline = tokio::time::Instant::now() + LINGER;
            while let Some((record, reply)) = next.take() {
                bytes.extend(record);
                waiting.push(reply);
                if waiting.len() < BATCH {
                    next = timeout_at(deadline, submitted.recv()).await.ok().flatten();
                }
            }
            log.write_all(&bytes).unwrap();
            waiting.drain(..).for_each(|reply| reply.send(bytes.len()).unwrap());
            bytes.clear();
        }
    });
    let start = Instant::now();
    fork(PRODUCERS, move |_| {
        let submit = submit.clone();
        async move {
            for _ in 0..RECORDS {
                let (reply, written) = oneshot::channel();
                submit.send(([1; 64], reply)).await.unwrap();
                assert_ne!(written.await.unwrap(), 0);
            }
        }
    })
    .await;
    ns_per(PRODUCERS * RECORDS, start)
}
