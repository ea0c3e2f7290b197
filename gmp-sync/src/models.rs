//! loom models of channels, select and the locks. Run them with `scripts/loom`.

use crate::chan::{Receiver, RecvError, Select, bounded};
use crate::select_biased;
use crate::sync::{Condvar, Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use gmp_core::shim::model::cell::Witness;
use gmp_core::shim::model::thread::{settle, spawn, without_sysmon};
use gmp_core::shim::model::{Model, unexplored};
use std::sync::Arc;
use std::time::Duration;

const A_WHILE: Duration = Duration::from_secs(1);

/// Reading it fails the model, unless that is ordered after its making.
#[derive(Default)]
struct Message(Witness);

impl Message {
    fn new(number: u32) -> Self {
        let message = Self::default();
        message.0.add(number);
        message
    }

    fn number(self) -> u32 {
        self.0.get()
    }
}

fn number(received: Result<Message, RecvError>) -> u32 {
    received.map_or(0, Message::number)
}

fn left_in(receiver: &Receiver<Message>) -> u32 {
    receiver.try_iter().map(Message::number).sum()
}

fn for_each_capacity(model: Model, body: fn(usize)) {
    (0..2).for_each(|capacity| model.check(move || body(capacity)));
}

#[test]
fn select_against_two_senders() {
    for_each_capacity(Model::bounded(2), |capacity| {
        let [(left, first), (right, second)] = [(); 2].map(|()| bounded(capacity));
        let senders = [(left.clone(), 1), (right.clone(), 2)]
            .map(|(sender, number)| spawn(move || sender.send(Message::new(number)).is_ok()));
        let receive =
            || select_biased! { recv(first) -> got => number(got), recv(second) -> got => number(got) };
        assert_eq!(receive() + receive(), 3);
        assert!(senders.into_iter().all(|sender| sender.join().unwrap()));
    });
}

/// The message is received, or stays in the buffer, or goes back to its sender.
#[test]
fn select_against_send_close_and_timeout() {
    for_each_capacity(Model::bounded(1), |capacity| {
        let [(data, messages), (quit, stop)] = [(); 2].map(|()| bounded::<Message>(capacity));
        let sending = data.clone();
        let sender = spawn(move || {
            sending
                .send_timeout(Message::new(1), A_WHILE)
                .map_or_else(|error| error.into_inner().number(), |()| 0)
        });
        let closer = spawn(move || quit.close());
        let received = select_biased! {
            recv(messages) -> got => number(got),
            recv(stop) -> got => number(got),
            default(A_WHILE) => 0,
        };
        closer.join().unwrap();
        assert_eq!(received + sender.join().unwrap() + left_in(&messages), 1);
    });
}

#[test]
fn close_wakes_a_select_that_sends() {
    for_each_capacity(Model::bounded(4), |capacity| {
        let [(data, _messages), (_quit, stop)] = [(); 2].map(|()| bounded::<Message>(capacity));
        while data.try_send(Message::new(0)).is_ok() {}
        let closing = data.clone();
        let closer = spawn(move || closing.close());
        select_biased! {
            recv(stop) -> _ => panic!("nothing happened on this channel"),
            send(data, Message::new(1)) -> sent => assert!(sent.is_err()),
        }
        closer.join().unwrap();
    });
}

#[test]
fn two_selects_that_offer_both_ends_pair_up() {
    Model::bounded(2).check(|| {
        let (sender, receiver) = bounded(0);
        let exchange = move |own| {
            select_biased! {
                send(sender, Message::new(own)) -> sent => sent.map_or(99, |()| 0),
                recv(receiver) -> got => number(got),
            }
        };
        let other = exchange.clone();
        let other = spawn(move || other(2));
        let outcome = (exchange(1), other.join().unwrap());
        assert!(matches!(outcome, (0, 1) | (2, 0)), "{outcome:?}");
    });
}

/// A send arm is chosen and then withdrawn, by leaving the macro. A plain send follows.
#[test]
fn a_withdrawn_send_leaves_its_receiver_waiting() {
    for_each_capacity(Model::bounded(3), |capacity| {
        let (sender, receiver) = bounded(capacity);
        let receiver = spawn(move || number(receiver.recv()));
        let value = || None;
        let withdraw = || select_biased! { send(sender, value()?) -> _ => Some(()) };
        assert!(withdraw().is_none());
        assert!(sender.send(Message::new(1)).is_ok());
        assert_eq!(receiver.join().unwrap(), 1);
    });
}

#[test]
fn a_send_arm_against_the_receivers_timeout() {
    for_each_capacity(Model::bounded(3), |capacity| {
        let (sender, receiver) = bounded(capacity);
        let receiving = receiver.clone();
        let thread = spawn(move || receiving.recv_timeout(A_WHILE).map_or(0, Message::number));
        let sent = select_biased! {
            send(sender, Message::new(1)) -> sent => sent.is_ok(),
            default(A_WHILE) => false,
        };
        let received = thread.join().unwrap();
        assert!(capacity > 0 || receiver.is_empty());
        assert_eq!(received + left_in(&receiver), u32::from(sent));
    });
}

#[test]
fn a_watcher_against_a_send() {
    for_each_capacity(Model::bounded(3), |capacity| {
        let (sender, receiver) = bounded(capacity);
        let sending = sender.clone();
        let thread = spawn(move || sending.send(Message::new(1)).is_ok());
        let mut select = Select::new();
        select.recv(&receiver);
        select.ready();
        assert_eq!(receiver.try_recv().map(Message::number), Ok(1));
        assert!(thread.join().unwrap());
    });
}

#[test]
fn a_dropped_future_against_a_send() {
    for_each_capacity(Model::bounded(3), |capacity| {
        let (sender, receiver) = bounded(capacity);
        let thread = spawn(move || sender.send(Message::new(1)).is_ok());
        let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
        let polled = std::pin::pin!(receiver.recv_async()).poll(context);
        let received = if let std::task::Poll::Ready(received) = polled { received } else { receiver.recv() };
        assert_eq!(number(received), 1);
        assert!(thread.join().unwrap());
    });
}

#[test]
fn a_mutex_excludes_and_wakes() {
    Model::bounded(2).check(|| {
        let count = Arc::new(Mutex::new(Witness::default()));
        let counter = Arc::clone(&count);
        let add = move || counter.lock().unwrap().add(1);
        let threads = [add.clone(), add.clone()].map(spawn);
        add();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(count.lock().unwrap().get(), 3);
    });
}

#[test]
fn a_notification_against_a_wait() {
    Model::bounded(3).check(|| {
        let shared = Arc::new((Mutex::new(false), Condvar::new()));
        let theirs = Arc::clone(&shared);
        let notifier = spawn(move || {
            *theirs.0.lock().unwrap() = true;
            theirs.1.notify_one();
        });
        drop(shared.1.wait_while(shared.0.lock().unwrap(), |ready| !*ready));
        notifier.join().unwrap();
    });
}

#[test]
fn a_writer_against_two_readers() {
    Model::bounded(2).check(|| {
        let lock = Arc::new(RwLock::new(Witness::default()));
        let theirs = Arc::clone(&lock);
        lock.read().unwrap().get(); // loom learns of the cell here, and counts that as a write
        let read = move || theirs.read().unwrap().get();
        let readers = [read.clone(), read].map(spawn);
        lock.write().unwrap().add(1);
        assert!(readers.into_iter().all(|reader| reader.join().unwrap() <= 1));
        assert!(lock.try_write().is_ok());
    });
}

#[test]
fn a_downgrade_against_a_reader() {
    Model::bounded(3).check(|| {
        let lock = Arc::new(RwLock::new(Witness::default()));
        let (writing, theirs) = (lock.write().unwrap(), Arc::clone(&lock));
        let reader = spawn(move || theirs.read().unwrap().get());
        writing.add(1);
        let _reading = RwLockWriteGuard::downgrade(writing);
        assert_eq!(reader.join().unwrap(), 1);
    });
}

/// The caller reads, a goroutine waits to write, and a thread comes to read behind it. `finish` gets the caller's
/// guard and the goroutine's runtime, and the thread must then get in.
fn behind_a_goroutine(finish: fn(&mut Option<RwLockReadGuard<'_, ()>>, gmp_core::RawRuntime)) {
    Model { atomics: 256, ..Model::bounded(1) }.check(move || {
        let lock = Arc::new(RwLock::new(()));
        let [for_writer, for_reader] = [(); 2].map(|()| Arc::clone(&lock));
        let mut reading = lock.read().ok();
        let runtime = unexplored(|| {
            let config = gmp_core::Config {
                procs: Some(1),
                max_threads: 1,
                stack_size: Some(64 << 10),
                time_slice: Duration::MAX,
                ..Default::default()
            };
            let runtime = config.start().unwrap();
            runtime.keep_memory();
            runtime.spawn(move || drop(for_writer.write()));
            settle();
            runtime
        });
        let reader = spawn(move || drop(for_reader.read()));
        finish(&mut reading, runtime);
        reader.join().unwrap();
        unexplored(settle);
        drop(reading);
        std::mem::forget(lock); // loom cannot see that its last drop comes after the goroutine's use
    });
}

#[test]
fn an_abandoned_writer_lets_readers_in() {
    behind_a_goroutine(|_, runtime| drop(runtime));
}

#[test]
fn an_abandoned_waiter_passes_its_turn_on() {
    behind_a_goroutine(|reading, runtime| {
        without_sysmon(|| *reading = None);
        drop(runtime);
    });
}
